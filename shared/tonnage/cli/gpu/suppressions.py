"""The suppressions file, and `tonnage gpu ignore`, which only adds to it, so comments survive."""

import json
import os
import re
import shutil
import time
import tomllib
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, BinaryIO, Final, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict
from typer import Argument, Option

from tonnage.cli.failures import tell
from tonnage.cli.options import TableOrJsonOption, date_from, invalid, reading
from tonnage.cli.output import print_json
from tonnage.model.errors import InvalidInputError
from tonnage.model.findings import Suppression
from tonnage.model.gpu_report import GpuKind
from tonnage.model.text import appended, unicode_text
from tonnage.render.text import printable
from tonnage.storage.records import check_format

DEFAULT_FILE: Final = Path("tonnage-suppressions.toml")
_LOCK_TRIES: Final = 100
_LOCK_WAIT_SECONDS: Final = 0.05
SuppressionsOption = Annotated[
    Path | None, Option("--suppressions", metavar="FILE", help=f"By default ./{DEFAULT_FILE}.")
]
_Text = Annotated[str, Meta(pattern=r"\S")]


class Rule(Struct, kw_only=True, forbid_unknown_fields=True):
    finding_id: _Text
    reason: _Text
    until: date | None = None
    created_at: datetime | None = None


class _File(Struct, forbid_unknown_fields=True):
    format: int = 1
    suppression: list[Rule] = []


def run_ignore(
    finding_id: Annotated[str, Argument(metavar="ID", help="A finding's whole id, or a glob.")],
    *,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why it is not waste.")],
    until: Annotated[
        str | None, Option("--until", metavar="DATE", help="Its last day, in UTC. None by default.")
    ] = None,
    suppressions: SuppressionsOption = None,
    output: TableOrJsonOption = "table",
) -> None:
    """Hide a finding from later scans, with the reason."""
    now, file = datetime.now(UTC).replace(microsecond=0), suppressions or DEFAULT_FILE
    rule = Rule(
        finding_id=_text("ID", finding_id),
        reason=_text("--reason", reason),
        until=None if until is None else date_from("--until", until, "2027-03-31"),
        created_at=now,
    )
    add_rule(file, rule)
    if output == "json":
        print_json(rule)
    else:
        lasting = f"until the end of {rule.until}" if rule.until else "with no last day"
        print(printable(f"Added to {file}: {rule.finding_id} is ignored {lasting}."), flush=True)
    if rule.until and rule.until < now.date():
        tell(f"Warning: {rule.until} has passed, so it applies only to scans --at an earlier time.")
    kinds = "|".join(get_args(GpuKind))
    if not re.search(rf"^({kinds}):.|[*?[]", rule.finding_id.lower()):
        tell("Warning: that will match nothing. A whole id is like idle_pod:ml/deployment/api.")


def _text(name: str, text: str) -> str:
    # Bytes that the locale cannot decode arrive as lone surrogates, which no file can hold.
    if not text.strip() or re.search(r"[\ud800-\udfff]", text):
        raise invalid(f"{name} is empty, or is not valid text")
    return text.strip()


def read_suppressions(given: Path | None) -> list[Suppression]:
    """Of two rules for one id, the later counts: that is how one is renewed."""
    file = given or DEFAULT_FILE
    if given is None and not os.path.lexists(file):
        return []
    latest = {
        rule.finding_id.strip().lower(): Suppression(
            id=f"{file.name}#{number}",
            finding_id=rule.finding_id.strip(),
            reason=rule.reason,
            until=rule.until,
            created_at=rule.created_at or datetime.fromtimestamp(0, UTC),
        )
        for number, rule in enumerate(_rules(file, _read(file)), 1)
    }
    return list(latest.values())


def add_rule(file: Path, rule: Rule) -> None:
    """The new text is written to a lock file that then takes the file's place, as git does."""
    target = file.resolve()
    lock = target.with_name(f"{target.name}.lock")
    draft = _take(lock)
    try:
        with draft:
            draft.write(_extended(file, _read(file) if target.exists() else b"", rule))
            draft.flush()
            os.fsync(draft.fileno())
        if target.exists():
            shutil.copymode(target, lock)
        lock.replace(target)
    except BaseException:
        lock.unlink(missing_ok=True)
        raise


def _take(lock: Path) -> BinaryIO:
    for _ in range(_LOCK_TRIES):
        try:
            return lock.open("xb")
        except FileExistsError:
            time.sleep(_LOCK_WAIT_SECONDS)
        except OSError as error:
            message = f"cannot write in {lock.parent}: {error.strerror}"
            raise InvalidInputError("unwritable_file", message) from error
    message = f"{lock} exists; if no other `tonnage gpu ignore` is running, remove it"
    raise InvalidInputError("suppressions_locked", message)


def _extended(file: Path, old: bytes, rule: Rule) -> bytes:
    _rules(file, old)
    text = unicode_text(old)
    gap = [] if not text else [""] if text.endswith("\n") else ["", ""]
    values = [f"{name} = {_toml(value)}" for name, value in asdict(rule).items() if value]
    newline = "\r\n" if "\r\n" in text else "\n"
    new = appended(old, newline.join([*gap, "[[suppression]]", *values, ""]))
    # A file can be valid and still take no more tables, as when it has an inline list.
    _rules(file, new)
    return new


def _toml(value: str | date) -> str:
    if isinstance(value, date):
        return value.isoformat()
    # JSON's strings are TOML's, but for the one control character that JSON leaves bare.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _read(file: Path) -> bytes:
    with reading(f"the suppressions in {file}"):
        return file.read_bytes()


def _rules(file: Path, data: bytes) -> list[Rule]:
    try:
        document = tomllib.loads(unicode_text(data))
        check_format(msgspec.convert(document.get("format", 1), int), str(file))
        return msgspec.convert(document, _File).suppression
    except (tomllib.TOMLDecodeError, UnicodeError, msgspec.ValidationError) as error:
        raise InvalidInputError(
            "invalid_suppressions",
            f"{file} cannot be used, and was left as it is: {error}. Each [[suppression]] table "
            "has a finding_id, a reason and perhaps an until",
        ) from error
