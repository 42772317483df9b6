"""Signing in to an account once, and only when something has to be read."""

import threading

from tonnage.clouds.aws.access import AwsAccess
from tonnage.clouds.gcp.access import GoogleAccess
from tonnage.jobs.accounts.linking import key_of
from tonnage.jobs.engine.services import Services
from tonnage.model.clouds import Account
from tonnage.model.errors import SourceError, TonnageError


class AwsSignIn:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._lock = threading.Lock()
        self._outcome: AwsAccess | TonnageError | None = None

    def __call__(self) -> AwsAccess:
        with self._lock:
            self._outcome = self._outcome or self._try()
        if isinstance(self._outcome, TonnageError):
            raise self._outcome
        return self._outcome

    def _try(self) -> AwsAccess | TonnageError:
        access = AwsAccess(self._account)
        try:
            caller = access.caller_account()
        except TonnageError as error:
            return error
        if caller == self._account.id:
            return access
        # Otherwise the caller's instances and commitments would be counted as this account's.
        message = f"the credentials are those of {caller}; link the account through its own role"
        return SourceError("wrong_account", message)


def google_access(services: Services, account: Account) -> GoogleAccess:
    return GoogleAccess(account, key_of(services, account))
