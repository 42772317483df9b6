"""Cells that hold CPU, memory, money or a count."""

import re
import unicodedata
from typing import Final, NamedTuple

from tonnage.model.units import GIB, MIB, SUFFIXES, Scale
from tonnage.sources.upload.cells import CellError, read_text
from tonnage.sources.upload.numerals import Numerals


class Measure(NamedTuple):
    """`most` is far past any real machine, and keeps every later sum finite."""

    units: dict[str, Scale]
    most: float
    most_in_words: str
    example: str


def _plain(*words: str) -> dict[str, Scale]:
    return dict.fromkeys(("", *words), Scale())


# Kubernetes' one-letter suffixes are told apart by case. Longer ones are listed in lower case.
CPU: Final = Measure(
    _plain("core", "cores", "cpu", "cpus", "vcpu", "vcpus")
    | {suffix: SUFFIXES[suffix] for suffix in "num"}
    | {"millicores": SUFFIXES["m"]},
    100_000,
    "100,000 cores",
    "0.5 or 500m",
)
MEMORY: Final = Measure(
    _plain("B", "bytes")
    | {suffix: SUFFIXES[suffix] for suffix in "mkMGTPE"}
    | {"K": SUFFIXES["k"]}
    | {f"{p.lower()}i{b}": SUFFIXES[f"{p}i"] for p in "KMGTPE" for b in ("", "b")},
    MIB * GIB,
    "1 PiB",
    "512Mi or 2Gi",
)
MONEY: Final = Measure(_plain("$", "us$", "usd"), 1_000_000, "$1,000,000 an hour", "0.50")
GPUS: Final = Measure(_plain() | {"m": SUFFIXES["m"]}, 10_000, "10,000 GPUs", "1 or 0.5")
PODS: Final = Measure(_plain(), 1_000_000, "1,000,000 pods", "3")

# The finest quantity that Kubernetes holds. Dividing by anything smaller could overflow.
SMALLEST: Final = 1e-9

DECIMAL_BYTES: Final = frozenset({"kb", "mb", "gb", "tb"})
OTHER_CURRENCY: Final = re.compile(
    r"[¢-¥\u20a0-\u20c0]|^(?!us)[a-z]{1,2}\$|^(eur|euro|gbp|jpy|chf|cad|aud|inr|cny|brl|sek)$"
)
_PARTS = re.compile(
    r"([^\d.,+\-]*)([+-]?)(\$?) ?([\d.,](?:[\d.,' ]*\d)?[.,]?(?:[eE][+-]?\d+)?)(.*)"
)
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity|∞)", re.IGNORECASE)


class Amounts:
    """Reads one column's cells. `bare` is the unit of a number that has none, if there is one."""

    def __init__(self, field: str, measure: Measure, bare: Scale | None, numerals: Numerals):
        self._field = field
        self.measure = measure
        self._bare = bare
        self.numerals = numerals

    def count(self, cell: str) -> int:
        value = self.read(cell)
        if value is None:
            return 1
        if not value.is_integer():
            raise CellError("is not a whole number of pods")
        return int(value)

    def read(self, cell: str) -> float | None:
        text = read_text(cell)
        if text is None:
            return None
        sign, digits, unit = self._split(unicodedata.normalize("NFKC", text))
        scale = self.scale(unit)
        is_small_unit = scale.per > 1 or (self.measure is MEMORY and scale.times <= MIB)
        value = scale.apply(self.numerals.read(digits, thousands_are_likely=is_small_unit))
        if value == 0:
            return 0.0
        if sign == "-":
            raise CellError("is negative; it must be 0 or more")
        if value > self.measure.most:
            raise CellError(f"is more than {self.measure.most_in_words}; check its unit")
        if self.measure is MEMORY and value < MIB:
            self._check_small_memory(digits, unit)
        return max(value, SMALLEST)

    def _split(self, text: str) -> tuple[str, str, str]:
        if _NOT_FINITE.fullmatch(text):
            raise CellError("is not a finite number; leave the cell empty if it is unknown")
        parts = _PARTS.fullmatch(text.replace("−", "-").replace("’", "'"))
        if not parts:
            raise self._not_a_number()
        before, sign, dollar, digits, after = (part.strip() for part in parts.groups())
        if (before or dollar) and self.measure is not MONEY:
            raise self._not_a_number()
        return sign, digits, before + dollar + after

    def scale(self, unit: str) -> Scale:
        if not unit and self._bare:
            return self._bare
        lower = unit.lower()
        if scale := self.measure.units.get(lower if len(unit) > 1 else unit):
            return scale
        if self.measure is MONEY and OTHER_CURRENCY.search(lower):
            raise CellError("is not in US dollars; convert it, as every cost is in USD")
        if self.measure is MEMORY and (lower in DECIMAL_BYTES or lower == "g"):
            prefix = unit[0].upper()
            raise CellError(
                f"is ambiguous; write {prefix}i for powers of 1,024 or {prefix} for powers of 1,000"
            )
        raise self._not_a_number()

    def _check_small_memory(self, digits: str, unit: str) -> None:
        # The API itself writes 1.2Gi as 1288490188800m, so only a small `m` is a slip.
        if unit == "m":
            raise CellError(f"is in thousandths of a byte; write {digits[:20]}Mi or {digits[:20]}M")
        if not unit and not self._bare:
            raise CellError(
                f"has no unit; write {digits[:20]}Mi or {digits[:20]}Gi, "
                f"or name the column {self._field}_mib or {self._field}_gib"
            )

    def _not_a_number(self) -> CellError:
        return CellError(f"is not a number that fits here; write it like {self.measure.example}")
