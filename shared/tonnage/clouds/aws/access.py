"""Signing in to an AWS account, its SDK clients, and what their failures mean."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, Final

from botocore import exceptions as sdk
from botocore.config import Config
from botocore.credentials import (
    CredentialProvider,
    CredentialResolver,
    Credentials,
    DeferredRefreshableCredentials,
)
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.loaders import Loader, create_loader
from botocore.parsers import ResponseParserError
from botocore.session import Session
from urllib3.exceptions import HTTPError

from tonnage.model.clouds import Account
from tonnage.model.errors import SourceError, TonnageError, TransientError

_DENIED: Final = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_EXPIRED: Final = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
# A region that an account has not enabled does not know its keys, so it answers as to a wrong one.
_UNKNOWN_KEY: Final = {"AuthFailure", "InvalidClientTokenId", "UnrecognizedClientException"}
_DISABLED: Final = {"OptInRequired", "RegionDisabledException"}
_THROTTLED: Final = {
    "LimitExceededException",
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
_CONFIG: Final = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "adaptive", "total_max_attempts": 5},
    user_agent_extra="tonnage",
)
# Every commercial region opened since these has to be enabled, account by account.
ALWAYS_ENABLED: Final = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3", "ap-south-1"),
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-southeast-1", "ap-southeast-2"),
)
_OTHER_PARTITIONS: Final = ("cn-", "us-gov-", "us-iso", "eu-iso", "eusc-")


class AwsAccess:
    """Through the account's role, or with the host's own credentials where there is none.

    Nothing is sent until a client is used. Make and use clients inside `errors`.
    """

    def __init__(self, account: Account | None) -> None:
        self._role_arn = account.role_arn if account else None
        self._external_id = account.external_id if account else None
        self._regions = account.regions if account else ()
        self._host = _new_session()
        # A client is thread-safe, but making one is not.
        self._lock = threading.RLock()
        self._clients: dict[tuple[str, str], Any] = {}

    @cached_property
    def home_region(self) -> str:
        """Where to ask about the whole account: a region that it is sure to have enabled."""
        with self.errors("sts", ALWAYS_ENABLED[0]):
            wanted = [*self._regions, self._host.get_config_variable("region") or ""]
        usable = (r for r in wanted if r in ALWAYS_ENABLED or partition_prefix(r))
        return next(usable, ALWAYS_ENABLED[0])

    def client(self, service: str, region: str) -> Any:
        with self._lock:
            if (service, region) not in self._clients:
                client = self._session.create_client(service, region, config=_CONFIG)
                self._clients[service, region] = client
            return self._clients[service, region]

    def credentials(self) -> Credentials:
        """They renew themselves; `get_frozen_credentials()` gives a set to sign with."""
        with self.errors("sts", self.home_region):
            with self._lock:
                credentials: Credentials | None = self._session.get_credentials()
            if credentials is None:
                raise NoCredentialsError
            credentials.get_frozen_credentials()
        return credentials

    @contextmanager
    def errors(self, service: str, region: str) -> Iterator[None]:
        """Raise the SDK's failures as `SourceError` or `TransientError`."""
        try:
            yield
        except ClientError as error:
            is_home = region in ALWAYS_ENABLED or region == self.home_region
            raise _refusal(
                error, service, region, role_arn=self._role_arn, is_home=is_home
            ) from error
        except (BotoCoreError, ResponseParserError, HTTPError) as error:
            raise _breakdown(error, service, region) from error

    def call(self, service: str, region: str, call: str, **request: Any) -> Any:
        with self.errors(service, region):
            return getattr(self.client(service, region), call)(**request)

    def each(
        self, service: str, region: str, call: str, path: str, **request: Any
    ) -> Iterator[Any]:
        """What the JMESPath expression `path` picks from every page of a call, as they come."""
        with self.errors(service, region):
            pages = self.client(service, region).get_paginator(call).paginate(**request)
            yield from (item for item in pages.search(path) if item is not None)

    def pages(self, service: str, call: str, token: str, **request: Any) -> Iterator[Any]:
        """Of a call for the whole account that has no paginator. An empty one may have a next."""
        while True:
            yield (page := self.call(service, self.home_region, call, **request))
            if not page.get(token):
                return
            request = {**request, token: page[token]}

    def instances(self, region: str, *filters: object) -> Iterator[Any]:
        """Those that run. Reduce each as it comes: the SDK's form of one takes over 10 KB."""
        return self.each(
            "ec2",
            region,
            "describe_instances",
            "Reservations[].Instances[]",
            Filters=[{"Name": "instance-state-name", "Values": ["running"]}, *filters],
            # EKS Auto Mode's instances are hidden without it.
            IncludeManagedResources=True,
            PaginationConfig={"PageSize": 1000},
        )

    def caller_account(self) -> str:
        return str(self.call("sts", self.home_region, "get_caller_identity")["Account"])

    @cached_property
    def _session(self) -> Session:
        if self._role_arn is None:
            return self._host
        request = {"RoleArn": self._role_arn, "RoleSessionName": "tonnage"}
        if self._external_id:
            request["ExternalId"] = self._external_id
        sts = self._host.create_client("sts", self.home_region, config=_CONFIG)
        session = _new_session()
        session.register_component("credential_provider", CredentialResolver([_Role(sts, request)]))
        return session


class _Role(CredentialProvider):
    def __init__(self, sts: Any, request: dict[str, str]) -> None:
        self._sts = sts
        self._request = request

    def load(self) -> Credentials:
        return DeferredRefreshableCredentials(self._assume, "assume-role")

    def _assume(self) -> dict[str, str]:
        keys = self._sts.assume_role(**self._request)["Credentials"]
        return {
            "access_key": keys["AccessKeyId"],
            "secret_key": keys["SecretAccessKey"],
            "token": keys["SessionToken"],
            "expiry_time": keys["Expiration"].isoformat(),
        }


def partition_prefix(region: str) -> str:
    """Empty for the commercial partition. Credentials work only within their own."""
    return next((prefix for prefix in _OTHER_PARTITIONS if region.startswith(prefix)), "")


def _new_session() -> Session:
    session = Session()
    session.register_component("data_loader", _service_models())
    # Tokens from the global endpoint are refused in the regions that have to be enabled.
    session.set_config_variable("sts_regional_endpoints", "regional")
    return session


@cache
def _service_models() -> Loader:
    """Shared, because EC2's model takes longer to load than a region takes to read."""
    return create_loader()


def _refusal(
    error: sdk.ClientError, service: str, region: str, *, role_arn: str | None, is_home: bool
) -> TonnageError:
    """`is_home` says that every account has the region enabled."""
    fault = error.response.get("Error", {})
    code = fault.get("Code", "")
    said = f"AWS said: {fault.get('Message') or code}"
    assuming = error.operation_name == "AssumeRole"
    action = f"{'sts' if assuming else service}:{error.operation_name}"
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)

    if code in _DENIED and assuming:
        return SourceError(
            "access_denied",
            f"{action} was denied on {role_arn or 'the role of the AWS profile'}; check that it "
            f"exists, trusts the caller and has the same external id. {said}",
        )
    if code in _DENIED:
        return SourceError(
            "access_denied",
            f"{action} was denied in {region}; allow it for {role_arn or 'these credentials'}, "
            f"or leave the region out if a policy bars it. {said}",
        )
    if code in _EXPIRED or (code in _UNKNOWN_KEY and (is_home or assuming)):
        return SourceError(
            "invalid_credentials", f"the AWS credentials are not valid; sign in again. {said}"
        )
    if code in _UNKNOWN_KEY | _DISABLED:
        return region_disabled(region)
    if code in _THROTTLED or status == 429:
        return TransientError("throttled", f"{action} is being throttled in {region}; try later")
    if status >= 500:
        return TransientError("cloud_unavailable", f"{action} failed in {region}. {said}")
    if code == "ResourceNotFoundException":
        return SourceError("not_found", f"{action} found nothing in {region}. {said}")
    return SourceError("cloud_refused", f"{action} was refused in {region}. {said}")


def region_disabled(region: str) -> SourceError:
    return SourceError(
        "region_disabled",
        f"{region} is not a region that this account has enabled; enable it, or leave it out",
    )


def _breakdown(error: Exception, service: str, region: str) -> TonnageError:
    """A failure in which AWS gave no answer."""
    if isinstance(error, sdk.NoCredentialsError):
        return SourceError(
            "no_credentials", "no AWS credentials were found; sign in, or set AWS_PROFILE"
        )
    if isinstance(error, sdk.BotoCoreError) and not isinstance(
        error, sdk.ConnectionError | sdk.HTTPClientError | sdk.IncompleteReadError
    ):
        return SourceError("invalid_settings", f"the AWS settings cannot be used: {error}")
    return TransientError("cloud_unavailable", f"{service} did not answer in {region}: {error}")
