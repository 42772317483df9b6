"""Routes for linked accounts, and for scanning them."""

import secrets
from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, json
from msgspec.structs import asdict, replace

from tonnage.api.endpoints import Call, Routes
from tonnage.api.paging import Page, Paging, keyed_page, read_key
from tonnage.api.replies import Reply
from tonnage.api.routes.clusters import sent_fields
from tonnage.api.routes.jobs import ACCEPTED, accepted
from tonnage.jobs.accounts.discovery import start_discovery
from tonnage.jobs.accounts.linking import (
    keep_one_primary,
    link_account,
    reader_of,
    set_key,
    unlink_account,
    unlink_members,
)
from tonnage.jobs.engine.services import in_parallel
from tonnage.model.clouds import CLOUDS, Account, AccountChanges, CloudFacts, NewAccount
from tonnage.model.discovery import ScanError
from tonnage.model.errors import InvalidInputError

routes = Routes("accounts")


class AccountView(Account, frozen=True, kw_only=True):
    """`clusters` and `errors` are the last scan's."""

    last_scanned_at: datetime | None
    clusters: int | None
    errors: list[ScanError]


class DiscoveryRequest(Struct, forbid_unknown_fields=True):
    """Without `account`, every linked account is scanned."""

    account: Annotated[str, Meta(min_length=1, max_length=100)] | None = None


@routes.add("POST", "/v1/accounts", "admin", status=201)
def create_account(call: Call, body: NewAccount) -> AccountView:
    """Link an AWS account or organisation, or a GCP project."""
    cloud = CLOUDS[body.cloud]
    settings, account_id = _settings(body, cloud)
    if account_id is None:
        raise InvalidInputError("invalid_body", f"{cloud.settings[0]} is required for this cloud")
    defaults: dict[str, Any] = {"name": account_id}
    if "external_id" in cloud.settings:
        # An organisation's member has a role already, which trusts only the id that it has now.
        member = call.services.accounts.find(account_id)
        defaults["external_id"] = (member and member.external_id) or secrets.token_hex(16)
    account = Account(id=account_id, created_at=call.services.now(), **defaults | settings)
    link_account(call.services, account, _key_json(call, account, body))
    return get_account(call, account_id)


@routes.add("GET", "/v1/accounts", "read")
def list_accounts(call: Call, query: Paging) -> Page[AccountView]:
    """List linked accounts, with the members of linked organisations."""
    after = read_key(call.services, query) or ""
    accounts = [each for each in call.services.accounts.all() if each.id > after][: query.limit + 1]
    views = in_parallel(lambda account: (account.id, _view(call, account)), accounts)
    return keyed_page(call.services, query, views)


@routes.add("GET", "/v1/accounts/{account_id}", "read")
def get_account(call: Call, account_id: str) -> AccountView:
    """Read an account, and how its last scan went."""
    return _view(call, call.services.accounts.get(account_id))


@routes.add("PATCH", "/v1/accounts/{account_id}", "admin")
def change_account(call: Call, account_id: str, body: AccountChanges) -> AccountView:
    """Change the settings that are sent."""
    services = call.services
    account = services.accounts.get(account_id)
    cloud = CLOUDS[account.cloud]
    (settings, named_id), key_json = _settings(body, cloud), _key_json(call, account, body)
    if named_id not in (None, account_id):
        fault = f"the role is not in {account_id}; link its own account instead"
        raise InvalidInputError("invalid_body", f"{cloud.settings[0]}: {fault}")
    if settings.keys() & set(cloud.settings):
        # Otherwise the next scan would put the organisation's settings back.
        settings["linked_by"] = None
    if body.service_account_key is not UNSET:
        set_key(services, account_id, key_json)
    keep_one_primary(
        services, services.accounts.update(account_id, lambda a: replace(a, **settings))
    )
    if body.organization is False:
        unlink_members(services, account_id)
    return get_account(call, account_id)


@routes.add("DELETE", "/v1/accounts/{account_id}", "admin", status=204)
def remove_account(call: Call, account_id: str) -> None:
    """Unlink an account. Its clusters stay."""
    unlink_account(call.services, account_id)


@routes.add("POST", "/v1/discoveries", "sync", ACCEPTED)
def discover(call: Call, body: DiscoveryRequest) -> Reply:
    """Scan for clusters. The job has a child for each account."""
    return accepted(call, start_discovery(call.services, body.account, call.idempotency_key))


def _settings(body: AccountChanges, cloud: CloudFacts) -> tuple[dict[str, Any], str | None]:
    """Those sent that an account stores, and the id of the account that they name."""
    sent = sent_fields(body)
    for other in CLOUDS.values():
        for name in other.settings:
            if name in sent and name not in cloud.settings:
                raise InvalidInputError("invalid_body", f"{name}: only {other.id} accounts have it")
    stored = {name: value for name, value in sent.items() if name in Account.__struct_fields__}
    naming = sent.get(cloud.settings[0])
    return stored, cloud.account_id(naming) if naming else None


def _key_json(call: Call, account: Account, body: AccountChanges) -> str | None:
    key = body.service_account_key
    if not key:
        return None
    text = key if isinstance(key, str) else json.encode(key).decode()
    reader_of(call.services, account).check_key(text)
    return text


def _view(call: Call, account: Account) -> AccountView:
    scan = call.services.accounts.last_scan(account.id)
    return AccountView(
        **asdict(account),
        last_scanned_at=scan.at if scan else None,
        clusters=scan.clusters if scan else None,
        errors=scan.errors if scan else [],
    )
