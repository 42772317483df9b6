"""`tonnage discover`."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Final, Literal

from msgspec import structs
from typer import Option

from tonnage.cli.failures import tell
from tonnage.cli.output import print_json, print_tables
from tonnage.clouds.registry import reader_for, unlinked_account
from tonnage.clouds.scanning import ScanErrors, concurrently
from tonnage.model.clouds import Account, account_of_role
from tonnage.model.discovery import FoundCluster, Listing, ScanError
from tonnage.model.errors import InvalidInputError, SourceError, TransientError

_ACCOUNTS_AT_ONCE: Final = 4
_ROLE_ARN: Final = re.compile(r"arn:aws[a-z-]*:iam::(\d{12}):role/\S+")
_REGION: Final = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")
_PROJECT: Final = re.compile(r"[a-z0-9][-a-z0-9.:]*")


def discover(
    region: Annotated[
        list[str] | None,
        Option("--region", metavar="R", help="An AWS region. Repeatable; all enabled by default."),
    ] = None,
    gcp_project: Annotated[
        list[str] | None,
        Option(
            "--gcp-project",
            metavar="P",
            help="A GCP project's id. Repeatable. AWS is then read only if an AWS option is given.",
        ),
    ] = None,
    role_arn: Annotated[
        str | None, Option("--role-arn", metavar="ARN", help="An AWS role to assume.")
    ] = None,
    external_id: Annotated[
        str | None, Option("--external-id", metavar="ID", help="The role's external id.")
    ] = None,
    organization: Annotated[
        bool,
        Option("--organization", help="Also read every member, through a role of the same name."),
    ] = False,
    output: Annotated[
        Literal["table", "json"],
        Option("--output", "-o", case_sensitive=False, help="How to print the result."),
    ] = "table",
) -> None:
    """List the EKS and GKE clusters that your credentials can see.

    Nothing is stored, and nothing in the clouds is changed.
    """
    regions, projects = tuple(region or ()), list(dict.fromkeys(gcp_project or ()))
    _check("--region", regions, _REGION, "us-east-1")
    _check("--gcp-project", projects, _PROJECT, "shop-prod-123")
    if role_arn is not None:
        _check("--role-arn", [role_arn], _ROLE_ARN, "arn:aws:iam::111122223333:role/NAME")
    elif external_id or organization:
        flag = "--organization" if organization else "--external-id"
        raise InvalidInputError("invalid_argument", f"{flag} needs --role-arn")

    accounts: list[Account] = []
    errors: list[ScanError] = []
    if regions or role_arn or not projects:
        accounts, errors = _aws_accounts(regions, role_arn, external_id, organization)
    accounts += [unlinked_account("gcp", project) for project in projects]
    listings = concurrently(lambda each: reader_for(each).scan(), accounts, _ACCOUNTS_AT_ONCE)
    _report(listings, errors, output)


def _check(flag: str, values: Sequence[str], shape: re.Pattern[str], example: str) -> None:
    for value in values:
        if not shape.fullmatch(value):
            message = f'{flag} "{value}" is not valid; write it like {example}'
            raise InvalidInputError("invalid_argument", message)


def _aws_accounts(
    regions: tuple[str, ...], role_arn: str | None, external_id: str | None, organization: bool
) -> tuple[list[Account], list[ScanError]]:
    from tonnage.clouds.aws.access import AwsAccess

    account = structs.replace(
        unlinked_account("aws"), regions=regions, role_arn=role_arn, external_id=external_id
    )
    try:
        number = account_of_role(role_arn) if role_arn else AwsAccess(account).caller_account()
    except (SourceError, TransientError) as error:
        return [], [ScanError(account=None, region=None, code=error.code, message=error.message)]
    accounts, failures = [structs.replace(account, id=number, name=number)], ScanErrors(number)
    if organization:
        with failures.noted(None):
            accounts += reader_for(accounts[0]).members()
    return accounts, list(failures.errors())


def _report(listings: Sequence[Listing], earlier: Sequence[ScanError], output: str) -> None:
    clusters = [cluster for listing in listings for cluster in listing.clusters]
    errors = list(dict.fromkeys([*earlier, *(e for listing in listings for e in listing.errors)]))
    read_anything = any(listing.read_anything for listing in listings)
    if output == "json":
        print_json({"clusters": [_shown(cluster) for cluster in clusters], "errors": errors})
    elif read_anything:
        from tonnage.render.terminal.discovery import render_clusters

        print_tables(*render_clusters(clusters))
    for error in errors:
        tell(f"{' '.join(filter(None, [error.account, error.region])) or 'AWS'}: {error.message}")
    if not read_anything:
        raise SourceError("nothing_read", "no account could be read")


def _shown(cluster: FoundCluster) -> dict[str, Any]:
    fields = structs.asdict(cluster)
    del fields["ca_certificate"], fields["instances"]
    return fields
