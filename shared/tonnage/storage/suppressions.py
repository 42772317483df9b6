"""Stored suppressions."""

from datetime import date

from tonnage.model.errors import NotFoundError
from tonnage.model.findings import Suppression
from tonnage.storage.layout import SUPPRESSIONS
from tonnage.storage.records import Records


class Suppressions:
    def __init__(self, records: Records) -> None:
        self._records = records

    def add(self, suppression: Suppression) -> None:
        self._records.create(SUPPRESSIONS, suppression.id, suppression)

    def get(self, suppression_id: str) -> Suppression:
        suppression = self._records.find(SUPPRESSIONS, suppression_id, Suppression)
        if suppression is None:
            raise NotFoundError(
                "suppression_not_found",
                f'no suppression has the id "{suppression_id}"; GET /v1/suppressions lists them',
            )
        return suppression

    def all(self, *, after: str | None = None, limit: int | None = None) -> list[Suppression]:
        stored = self._records.query(SUPPRESSIONS, Suppression, after=after, limit=limit)
        return [each.value for each in stored]

    def in_force(self, today: date) -> list[Suppression]:
        return [each for each in self.all() if not each.expired(today)]

    def remove(self, suppression_id: str) -> None:
        self._records.delete(SUPPRESSIONS, [self.get(suppression_id).id])
