"""Stored cloud accounts, and how each one's last scan went."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from tonnage.model.clouds import Account
from tonnage.model.discovery import ScanError
from tonnage.model.errors import NotFoundError
from tonnage.storage.layout import ACCOUNTS, partition
from tonnage.storage.records import Records

_SCANS = partition(None, "account-scans")


class Scan(Struct):
    at: datetime
    clusters: int
    errors: list[ScanError]


class Accounts:
    def __init__(self, records: Records) -> None:
        self._records = records

    def add(self, account: Account) -> bool:
        return self._records.create(ACCOUNTS, account.id, account)

    def find(self, account_id: str) -> Account | None:
        stored = self._records.get(ACCOUNTS, account_id, Account)
        return stored.value if stored else None

    def get(self, account_id: str) -> Account:
        return _present(account_id, self.find(account_id))

    def all(self) -> list[Account]:
        return [each.value for each in self._records.query(ACCOUNTS, Account)]

    def update(self, account_id: str, change: Callable[[Account], Account]) -> Account:
        return self._records.update(
            ACCOUNTS, account_id, Account, lambda old: change(_present(account_id, old))
        )

    def remove(self, account_id: str) -> None:
        self._records.delete(_SCANS, [account_id, f"{account_id}/members"])
        self._records.delete(ACCOUNTS, [account_id])

    def record_scan(self, account_id: str, scan: Scan) -> None:
        self._records.update(
            _SCANS, account_id, Scan, lambda old: old if old and old.at > scan.at else scan
        )

    def record_member_errors(self, organization: Account, errors: list[ScanError]) -> None:
        self._records.update(
            _SCANS, f"{organization.id}/members", list[ScanError], lambda _: errors
        )

    def member_errors(self, account: Account) -> list[ScanError]:
        """Why an organisation's members could not be listed at the last scan."""
        stored = self._records.get(_SCANS, f"{account.id}/members", list[ScanError])
        return stored.value if stored and account.organization else []

    def last_scan(self, account_id: str) -> Scan | None:
        stored = self._records.get(_SCANS, account_id, Scan)
        return stored.value if stored else None


def _present(account_id: str, account: Account | None) -> Account:
    if account is None:
        message = f'no account has the id "{account_id[:80]}"; GET /v1/accounts lists them'
        raise NotFoundError("account_not_found", message)
    return account
