"""Options and files that several commands take, and what their text means."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import msgspec
from typer import Option

from tonnage.model.allocation import SYSTEM_NAMESPACES, IdleMode, Method, OverheadMode, Policy
from tonnage.model.errors import InvalidInputError
from tonnage.model.teams import TeamRule, TeamRules
from tonnage.model.text import saved_text
from tonnage.pricing.built_in import MAX_HOURLY_PRICE

_MAX_TEXT_BYTES: Final = 2**20
Format = Literal["table", "json", "csv"]
ReportFormat = Literal["table", "json", "csv", "html"]
DEFAULT_TOP: Final = 10
_OUTPUT: Final = Option("--output", "-o", case_sensitive=False, help="How to print the result.")
OutputOption = Annotated[Format, _OUTPUT]
ReportOutputOption = Annotated[ReportFormat, _OUTPUT]
TopOption = Annotated[
    int, Option("--top", min=1, metavar="N", help="Rows in each table. JSON and CSV have them all.")
]
PriceOption = Annotated[
    list[str] | None,
    Option(
        "--price",
        metavar="TYPE=HOURLY",
        help="Dollars an hour for an instance type, in place of its list price. Repeatable.",
    ),
]
MethodOption = Annotated[
    Method,
    Option(
        "--method",
        help="requests: a node's whole cost goes to its pods. capacity: pods pay for what they "
        "hold and the rest is idle.",
    ),
]
IdleOption = Annotated[
    IdleMode,
    Option("--idle", help="With --method capacity: show idle cost apart, or share it among pods."),
]
OverheadOption = Annotated[
    OverheadMode,
    Option("--overhead", help="Share the cost of DaemonSets and system namespaces, or leave it."),
]
SystemNamespaceOption = Annotated[
    list[str] | None,
    Option(
        "--system-namespace",
        metavar="GLOB",
        help="A namespace that is overhead. Repeatable; replaces the built-in list.",
    ),
]
AtOption = Annotated[
    str | None,
    Option("--at", metavar="TIME", help="The moment to describe, in RFC 3339. Now by default."),
]
TeamsOption = Annotated[
    Path | None, Option("--teams", metavar="FILE", help="Team rules as JSON, like /v1/teams.")
]


# PART: Reading the file that a command is given.


def read_input(name: str, most_bytes: int) -> bytes:
    """Read a file, or standard input for `-`. One byte past the limit shows that it is too long."""
    if name == "-" and sys.stdin is None:
        raise InvalidInputError("unreadable_file", "cannot read standard input: it is closed")
    try:
        if name == "-":
            return sys.stdin.buffer.read(most_bytes + 1)
        with Path(name).open("rb") as file:
            return file.read(most_bytes + 1)
    except OSError as error:
        message = f"cannot read {name}: {error.strerror}"
        raise InvalidInputError("unreadable_file", message) from error


def read_text(path: Path) -> str:
    return saved_text(read_input(str(path), _MAX_TEXT_BYTES))


# PART: Options that several commands take together, declared once as the fields of a dataclass.


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter as its fields, and give the command the dataclass.

    Groups can hold groups. One that is reached twice is shown once.
    """
    shown = list(_options(command).values())

    @wraps(command)
    def run(**values: Any) -> None:
        _call(command, values)

    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run


def _options(target: Callable[..., object]) -> dict[str, inspect.Parameter]:
    options: dict[str, inspect.Parameter] = {}
    for name, parameter in inspect.signature(target).parameters.items():
        if _is_group(parameter):
            options |= _options(parameter.annotation)
        else:
            options[name] = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
    return options


def _call(target: Callable[..., object], values: Mapping[str, Any]) -> object:
    return target(
        **{
            name: _call(parameter.annotation, values) if _is_group(parameter) else values[name]
            for name, parameter in inspect.signature(target).parameters.items()
        }
    )


def _is_group(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)


# PART: Options that several commands share, and what their text means.


def policy_from(
    method: Method, idle: IdleMode, overhead: OverheadMode, system_namespaces: Sequence[str] | None
) -> Policy:
    namespaces = tuple(system_namespaces or SYSTEM_NAMESPACES)
    return Policy(method=method, idle=idle, overhead=overhead, system_namespaces=namespaces)


def prices_from(pairs: Sequence[str] | None) -> dict[str, float]:
    prices: dict[str, float] = {}
    for pair in pairs or ():
        name, price = _price(pair)
        if prices.setdefault(name, price) != price:
            raise InvalidInputError(
                "invalid_argument", f"--price gives {name} two prices; keep one"
            )
    return prices


def time_from(text: str | None) -> datetime:
    if text is None:
        return datetime.now(UTC)
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    message = f'--at "{text}" is not a time with a zone; write it like 2026-07-01T09:00:00Z'
    raise InvalidInputError("invalid_argument", message)


def _price(pair: str) -> tuple[str, float]:
    name, _, amount = (part.strip() for part in pair.rpartition("="))
    try:
        price = float(amount.removeprefix("$"))
    except ValueError:
        price = math.nan
    if not name or not 0 <= price <= MAX_HOURLY_PRICE:
        raise InvalidInputError(
            "invalid_argument",
            f'--price "{pair}" needs an instance type and dollars an hour, '
            f"from 0 to {MAX_HOURLY_PRICE:,}; write it like m5.large=0.096",
        )
    return name.lower(), price


# PART: The option that gives team rules.


def rules_from(path: Path | None) -> tuple[TeamRule, ...]:
    if path is None:
        return ()
    try:
        return msgspec.json.decode(read_text(path), type=TeamRules).rules
    except msgspec.DecodeError as error:
        example = '{"rules": [{"team": "shop", "namespace": "shop-*"}]}'
        message = f"{path} is not team rules: {error}; write it like {example}"
        raise InvalidInputError("invalid_teams", message) from error
