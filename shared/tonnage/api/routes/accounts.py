"""Routes for linked accounts, and for scanning them."""

import secrets
from datetime import datetime
from typing import Annotated, Any, Final

from msgspec import UNSET, Meta, Struct, UnsetType, json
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
    set_key,
    unlink_account,
    unlink_members,
)
from tonnage.jobs.engine.services import in_parallel
from tonnage.model.clouds import Account, Cloud
from tonnage.model.discovery import ScanError
from tonnage.model.errors import InvalidInputError

routes = Routes("accounts")

RoleArn = Annotated[
    str, Meta(pattern=r"^arn:aws[a-z-]*:iam::[0-9]{12}:role/[A-Za-z0-9_+=,.@/-]+$", max_length=600)
]
ExternalId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_+=,.@:/-]{2,1224}$")]
Region = Annotated[str, Meta(pattern=r"^[a-z]{2,4}(-[a-z]+){1,2}-[0-9]{1,2}$")]
ProjectId = Annotated[str, Meta(pattern=r"^([a-z0-9.-]{1,60}:)?[a-z][a-z0-9-]{4,28}[a-z0-9]$")]
Provider = Annotated[
    str,
    Meta(
        pattern=r"^(//iam\.googleapis\.com/)?projects/[0-9]+/locations/global"
        r"/workloadIdentityPools/[a-z0-9-]+/providers/[a-z0-9-]+$",
        max_length=300,
    ),
]
Email = Annotated[str, Meta(pattern=r"^[a-z0-9._-]+@[a-z0-9.-]+$", max_length=200)]
TableName = Annotated[
    str, Meta(pattern=r"^[a-z0-9.:-]+\.[A-Za-z0-9_]+\.[A-Za-z0-9_]+$", max_length=500)
]

_ONLY_FOR: Final[dict[Cloud, tuple[str, ...]]] = {
    "aws": ("role_arn", "external_id", "regions", "organization"),
    "gcp": (
        "project_id",
        "workload_identity_provider",
        "service_account",
        "service_account_key",
        "billing_export_table",
    ),
}


class AccountChanges(Struct, kw_only=True, forbid_unknown_fields=True):
    """`service_account_key` is write-only: the key file's JSON, as text or as an object."""

    name: Annotated[str, Meta(max_length=253, pattern=r"\S")] | UnsetType = UNSET
    primary: bool | UnsetType = UNSET
    role_arn: RoleArn | UnsetType = UNSET
    external_id: ExternalId | UnsetType = UNSET
    regions: Annotated[tuple[Region, ...], Meta(max_length=100)] | UnsetType = UNSET
    organization: bool | UnsetType = UNSET
    workload_identity_provider: Provider | UnsetType | None = UNSET
    service_account: Email | UnsetType | None = UNSET
    service_account_key: str | dict[str, str] | UnsetType | None = UNSET
    billing_export_table: TableName | UnsetType | None = UNSET


class NewAccount(AccountChanges, kw_only=True):
    """AWS needs `role_arn`, and is given an `external_id` if none is sent. GCP, `project_id`."""

    cloud: Cloud
    project_id: ProjectId | UnsetType = UNSET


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
    settings = _settings(body, body.cloud)
    account_id = _id_from(settings) or _missing("role_arn" if body.cloud == "aws" else "project_id")
    settings.pop("project_id", None)
    defaults: dict[str, Any] = {"name": account_id}
    if body.cloud == "aws":
        # An organisation's member has a role already, which trusts only the id that it has now.
        member = call.services.accounts.find(account_id)
        defaults["external_id"] = (member and member.external_id) or secrets.token_hex(16)
    account = Account(id=account_id, created_at=call.services.now(), **defaults | settings)
    link_account(call.services, account, _key_json(body))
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
    settings, key_json = _settings(body, services.accounts.get(account_id).cloud), _key_json(body)
    if _id_from(settings) not in (None, account_id):
        message = f"role_arn: the role is not in {account_id}; link its own account instead"
        raise InvalidInputError("invalid_body", message)
    if settings.keys() & set(_ONLY_FOR["aws"]):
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


def _settings(body: AccountChanges, cloud: Cloud) -> dict[str, Any]:
    sent = sent_fields(body)
    other: Cloud = "gcp" if cloud == "aws" else "aws"
    if foreign := [name for name in _ONLY_FOR[other] if name in sent]:
        raise InvalidInputError("invalid_body", f"{foreign[0]}: only {other} accounts have it")
    sent.pop("service_account_key", None)
    return sent


def _id_from(settings: dict[str, Any]) -> str | None:
    role_arn: str | None = settings.get("role_arn")
    return role_arn.split(":")[4] if role_arn else settings.get("project_id")


def _missing(field: str) -> str:
    raise InvalidInputError("invalid_body", f"{field} is required for this cloud")


def _key_json(body: AccountChanges) -> str | None:
    key = body.service_account_key
    if not key:
        return None
    from tonnage.clouds.gcp.access import read_key as read_google_key

    text = key if isinstance(key, str) else json.encode(key).decode()
    read_google_key(text)
    return text


def _view(call: Call, account: Account) -> AccountView:
    scan = call.services.accounts.last_scan(account.id)
    return AccountView(
        **asdict(account),
        last_scanned_at=scan.at if scan else None,
        clusters=scan.clusters if scan else None,
        errors=scan.errors if scan else [],
    )
