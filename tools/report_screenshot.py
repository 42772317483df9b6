"""Redraw docs/images/report.png: the top of a statement for a made-up month.

    python -m tools.report_screenshot

It needs `chromium` on PATH.
"""

import sys
from pathlib import Path
from typing import Final

from tests.render import month
from tests.support.browser import chromium
from tonnage.render.html.statement import render_statement_html
from tools.programs import find, need_of, remedy

PICTURE: Final = Path(__file__).parents[1] / "docs" / "images" / "report.png"
_WIDTH: Final = 900


def main() -> None:
    if not find("chromium"):
        sys.exit(f"Chromium is missing. To get it: {remedy(need_of('chromium'))}")
    days = month.example_days(month.MAY) + month.example_days(month.JUNE)
    findings = [finding for name in month.CLUSTERS for finding in month.snapshot(name).findings]
    report = render_statement_html(month.statement_of(days, month.JUNE), findings)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": _WIDTH, "height": 800}, color_scheme="light")
        page.set_content(report.decode())
        bottom = page.evaluate("document.querySelector('#rows').getBoundingClientRect().bottom")
        clip = {"x": 0, "y": 0, "width": _WIDTH, "height": bottom + 24}
        page.screenshot(path=PICTURE, full_page=True, clip=clip)
    print(f"{PICTURE}: {PICTURE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
