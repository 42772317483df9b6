"""What becomes of a test whose server is missing, and how the run says so."""

import os
from collections import Counter

import pytest

from tools.programs import NEEDS, find, need_of, remedy


def require(program):
    """The path of a program in `tools.programs.NEEDS`. Without it a test skips, or in CI fails."""
    __tracebackhide__ = True
    if found := find(program):
        return found
    need = need_of(program)
    reason = f"{_lacking(need)} {program} was not found. To get it: {remedy(need)}"
    if os.environ.get("CI", "").lower() not in ("", "0", "false") and not need.by_hand:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def not_tested(skipped):
    """Lines that count pytest's reports of skipped tests by what each lacked."""
    # Of a report that comes from one of xdist's workers, only the text says why.
    counts = Counter(
        need for report in skipped for need in NEEDS if _lacking(need) in report.longrepr[2]
    )
    if counts:
        yield f"\nNOT TESTED: {_tests(counts.total())} did not run."
    for need, count in counts.most_common():
        yield f"  {_tests(count)} for want of {need.title}. To get it:"
        yield f"    {remedy(need)}"


def _lacking(need):
    return f"Needs {need.title}:"


def _tests(count):
    return "1 test" if count == 1 else f"{count:,} tests"
