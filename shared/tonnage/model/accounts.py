"""A linked AWS account or GCP project."""

from datetime import datetime

from msgspec import Struct

from tonnage.model.clouds import Cloud


class Account(Struct, frozen=True, kw_only=True):
    # The AWS account's number, or the GCP project's id.
    id: str
    cloud: Cloud
    name: str
    created_at: datetime
    # Where its cloud's bill is read.
    primary: bool = False

    # AWS. Without a role, the host's own credentials are used.
    role_arn: str | None = None
    external_id: str | None = None
    # Empty means every enabled region.
    regions: tuple[str, ...] = ()
    # Link every member too, through a role of the same name and external id.
    organization: bool = False
    # The organisation's account, for a member that was linked through it.
    linked_by: str | None = None

    # GCP. With neither a provider nor a stored key, the host's own credentials are used.
    workload_identity_provider: str | None = None
    service_account: str | None = None
    has_service_account_key: bool = False
    # `project.dataset.table`
    billing_export_table: str | None = None
