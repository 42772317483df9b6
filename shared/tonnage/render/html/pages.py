"""The Jinja2 set-up. A page's template is in `templates/` and extends `base.html`."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Final

from tonnage.model.notices import counted
from tonnage.render.text import money, percent, printable

if TYPE_CHECKING:
    from jinja2 import Environment

HTML: Final = "text/html; charset=utf-8"


def render_page(template: str, **values: object) -> bytes:
    """Every value is escaped, and one that the template lacks is an error, never a blank."""
    return _environment().get_template(template).render(values).encode()


@cache
def _environment() -> "Environment":
    # Imported here because most requests to the API make no page.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(money=money, percent=percent, counted=counted)
    return environment


def _visible(value: object) -> object:
    """Control characters could make a name or a command read as something that it is not."""
    # What a macro returns is a subclass of `str`, and is markup already.
    return printable(value) if type(value) is str else value
