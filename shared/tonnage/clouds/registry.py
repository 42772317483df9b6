"""What can be found in a linked account. Each cloud's SDK is imported only when it is needed."""

from collections.abc import Sequence
from datetime import datetime

from tonnage.clouds.node_usage import Window
from tonnage.model.clouds import Account
from tonnage.model.discovery import Listing, NodeUsage
from tonnage.model.inventory import Node


def scan_account(account: Account, key_json: str | None = None) -> Listing:
    """Every cluster that can be read. A cloud's failures are in `errors`, never raised."""
    if account.cloud == "gcp":
        from tonnage.clouds.gcp import discovery

        return discovery.scan(account, key_json)

    from tonnage.clouds.aws.discovery import scan

    return scan(account)


def member_accounts(account: Account) -> list[Account]:
    """The other active accounts of its AWS organisation: all of them, or an error is raised."""
    from tonnage.clouds.aws.discovery import members

    return members(account)


def node_usage(
    account: Account, key_json: str | None, nodes: Sequence[Node], start: datetime, end: datetime
) -> dict[str, NodeUsage]:
    """By resource id, for the nodes that have samples. Raises when the cloud cannot be read."""
    if account.cloud == "gcp":
        from tonnage.clouds.gcp import monitoring
        from tonnage.clouds.gcp.access import GoogleAccess

        return monitoring.node_usage(GoogleAccess(account, key_json), nodes, Window(start, end))

    from tonnage.clouds.aws import cloudwatch
    from tonnage.clouds.aws.access import AwsAccess

    return cloudwatch.node_usage(AwsAccess(account), nodes, Window(start, end))
