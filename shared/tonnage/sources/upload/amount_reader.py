"""The short cut for columns such as usage, which have a different number in nearly every row."""

from contextlib import suppress
from itertools import repeat
from typing import Any

from tonnage.model.units import MIB, SUFFIXES
from tonnage.sources.upload.amounts import MEMORY, SMALLEST, Amounts
from tonnage.sources.upload.cells import CellError, CellReader

# Up to this many distinct cells, remembering them is quicker than converting them.
_FEW = 500
_SUFFIX_LETTERS = "".join(SUFFIXES)
_NO_SCALE = (0.0, 1.0)


class AmountReader(CellReader):
    """Converts digits with a Kubernetes suffix in bulk. Any other cell gets the full reading."""

    __slots__ = ("_least", "_most", "_scales", "_trusted_marks")

    def __init__(self, amounts: Amounts, empty: float | None) -> None:
        super().__init__(lambda cell: empty if (value := amounts.read(cell)) is None else value)
        self._trusted_marks = amounts.numerals.trusted
        self._least = MIB if amounts.measure is MEMORY else SMALLEST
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
