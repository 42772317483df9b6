"""Cells that hold CPU, memory, money or a count, with either decimal mark."""

import re
import unicodedata
from contextlib import suppress
from itertools import repeat
from typing import Any, Final, NamedTuple

from tonnage.model.units import GIB, MIB, SUFFIXES, Scale
from tonnage.sources.upload.cells import CellError, CellReader, read_text

_OTHER_MARK = {".": ",", ",": "."}
_DECIMAL = re.compile(r"(?:\d*([.,])\d+|\d+[.,]?)(?:[eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d+))?", re.ASCII)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
# The finest quantity that Kubernetes holds. Dividing by anything smaller could overflow.
_SMALLEST: Final = 1e-9
DECIMAL_BYTES: Final = frozenset({"kb", "mb", "gb", "tb"})
OTHER_CURRENCY: Final = re.compile(
    r"[¢-¥\u20a0-\u20c0]|^(?!us)[a-z]{1,2}\$|^(eur|euro|gbp|jpy|chf|cad|aud|inr|cny|brl|sek)$"
)
_PARTS = re.compile(
    r"([^\d.,+\-]*)([+-]?)(\$?) ?([\d.,](?:[\d.,' ]*\d)?[.,]?(?:[eE][+-]?\d+)?)(.*)"
)
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity|∞)", re.IGNORECASE)
# Up to this many distinct cells, remembering them is quicker than converting them.
_FEW = 500
_SUFFIX_LETTERS = "".join(SUFFIXES)
_NO_SCALE = (0.0, 1.0)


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


class Numerals:
    """Reads one file's numbers.

    `1,234` can be read only once the whole file has shown its decimal mark. So a first reading
    takes every lone mark for a decimal one, and `corrected` says whether that held.
    """

    def __init__(self, mark: str | None, *, is_settled: bool = False) -> None:
        """`mark` is the one to assume where the numbers themselves do not tell."""
        self._mark = mark
        self._is_settled = is_settled
        self._seen: set[str] = set()
        self._proven: set[str] = set()
        # Marks that can be read as decimal with no further thought.
        self.trusted = {mark} if is_settled and mark else set()

    def read(self, digits: str, *, thousands_are_likely: bool) -> float:
        if ambiguous := _AMBIGUOUS.fullmatch(digits):
            return self._read_ambiguous(digits, ambiguous[1], thousands_are_likely)
        if decimal := _DECIMAL.fullmatch(digits):
            self._prove(decimal[1])
            return float(digits.replace(",", "."))
        if grouped := _GROUPED.fullmatch(digits):
            whole, separator, mark, fraction = grouped.groups("")
            self._prove(mark or _OTHER_MARK.get(separator))
            return float(f"{whole.replace(separator, '')}.{fraction}")
        raise CellError("is not a number")

    def corrected(self) -> "Numerals | None":
        """What to read the file again with, if this reading may have got a number wrong."""
        mark = next(iter(self._proven)) if len(self._proven) == 1 else self._mark
        if self._is_settled or self._seen <= {mark}:
            return None
        settled = Numerals(mark, is_settled=True)
        settled._proven = self._proven
        return settled

    def _prove(self, mark: str | None) -> None:
        if mark and not self._is_settled:
            self._seen.add(mark)
            self._proven.add(mark)
            self.trusted.add(mark)

    def _read_ambiguous(self, digits: str, mark: str, thousands_are_likely: bool) -> float:
        self._seen.add(mark)
        if not self._is_settled or mark == self._mark:
            return float(digits.replace(",", "."))
        whole = digits.replace(mark, "")
        if thousands_are_likely and self._proven == {_OTHER_MARK[mark]}:
            return float(whole)
        raise CellError(
            f"is ambiguous, as its {'comma' if mark == ',' else 'point'} may mark thousands or "
            f"decimals; write {whole} or {digits}0"
        )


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
        return max(value, _SMALLEST)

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


class AmountReader(CellReader):
    """The short cut for columns such as usage, which have a different number in nearly every row.

    It converts digits with a Kubernetes suffix in bulk. Any other cell gets the full reading.
    """

    __slots__ = ("_least", "_most", "_scales", "_trusted_marks")

    def __init__(self, amounts: Amounts, empty: float | None) -> None:
        super().__init__(lambda cell: empty if (value := amounts.read(cell)) is None else value)
        self._trusted_marks = amounts.numerals.trusted
        self._least = MIB if amounts.measure is MEMORY else _SMALLEST
        self._most = amounts.measure.most
        self._scales = {}
        for suffix in SUFFIXES:
            with suppress(CellError):
                scale = amounts.scale(suffix)
                self._scales[suffix] = float(scale.times), float(scale.per)

    def read(self, cells: tuple[str, ...]) -> list[Any]:
        if len(self) > _FEW:
            # `1.2.3` gets as far as `float`.
            with suppress(ValueError):
                return self._convert(cells)
        return super().read(cells)

    def _convert(self, cells: tuple[str, ...]) -> list[Any]:
        self.forget_if_full()
        numbers = list(map(str.rstrip, cells, repeat(_SUFFIX_LETTERS)))
        scales = map(self._scales.get, map(str.removeprefix, cells, numbers), repeat(_NO_SCALE))
        mark = max(self._trusted_marks, default="")
        if not _is_digits("".join(numbers), mark):
            numbers = [number if _is_digits(number, mark) else "" for number in numbers]
        if mark == ",":
            numbers = [number.replace(",", ".") for number in numbers]
        least, most = self._least, self._most
        return [
            value
            if number and least <= (value := float(number) * times / per) <= most
            else self[cell]
            for cell, number, (times, per) in zip(cells, numbers, scales, strict=True)
        ]


def _is_digits(text: str, mark: str) -> bool:
    return text.isascii() and text.replace(mark, "").encode().isdigit()
