"""Says what would reach a private source: the Kubernetes API, the VPC or the collector."""

import re
from collections.abc import Mapping
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from tonnage.model.errors import SourceError
from tonnage.model.sources import Source
from tonnage.sources.http.addresses import is_loopback
from tonnage.sources.http.connection import Connection, HttpOutage, Method

_IN_CLUSTER: Final = re.compile(r"([^.]+)\.([^.]+)\.svc(\.cluster\.local)?\.?")
# Also the names of single pods.
_CLUSTER_NAME: Final = re.compile(r".+\.(svc|cluster\.local)\.?")
# The API server's words when it cannot connect to a pod.
_POD_UNREACHABLE: Final = "error trying to reach service"
_COLLECTOR: Final = "the collector would work: run `tonnage collect` in the cluster"


class NetworkContext(NamedTuple):
    """Where Tonnage is looking from, and what it knows of the cluster."""

    command_line: bool = False
    in_private_network: bool = False
    api_is_public: bool | None = None
    has_credentials: bool = False


class ConnectionWithAdvice:
    """A connection that, when it cannot get through, says what would."""

    def __init__(self, connection: Connection, source: Source, network: NetworkContext) -> None:
        self._connection = connection
        self._source = source
        self._network = network

    def request(self, method: Method, path: str, params: Mapping[str, str]) -> bytes:
        try:
            return self._connection.request(method, path, params)
        except HttpOutage as error:
            if self._source.url is not None or _POD_UNREACHABLE not in error.message:
                raise
            message = (
                f"{error.message}. If it lasts, let the control plane reach the pod's port in the "
                f"nodes' firewall or security group, and in any NetworkPolicy; or {_COLLECTOR}"
            )
            raise HttpOutage(error.status, message, error.retry_after_seconds) from error
        except SourceError as error:
            source, network = self._source, self._network
            if error.code != "source_unreachable" or is_loopback(_host(source)):
                raise
            routes = (
                f"{_by_the_api(source, network)}; {_by_the_network(source, network)}; {_COLLECTOR}"
            )
            raise SourceError(error.code, f"{error.message}. If it is private: {routes}") from error


def _by_the_api(source: Source, network: NetworkContext) -> str:
    if source.url is None:
        return "the Kubernetes API is what could not be reached"
    if network.has_credentials or source.cloud_auth:
        return "the Kubernetes API would not work, because it passes no credentials on"
    if network.api_is_public is False and not network.in_private_network:
        return "the Kubernetes API would not work alone, because its endpoint is private"
    verdict = "would work" if network.api_is_public else "would work if its endpoint is reachable"
    service = _as_a_service(source)
    if network.command_line:
        how = f"use --{source.type} {service.address} with your kubeconfig"
    else:
        names = f'"namespace": "{service.namespace}", "service": "{service.service}"'
        scheme = ', "scheme": "https"' if service.scheme == "https" else ""
        path = f', "path": "{service.path}"' if service.path else ""
        how = f'set the source to {names}, "port": {service.port}{scheme}{path}'
    return f"the Kubernetes API {verdict}: {how}"


def _as_a_service(source: Source) -> Source:
    if not (named := _IN_CLUSTER.fullmatch(_host(source))):
        return Source(type=source.type, namespace="NAMESPACE", service="NAME", port="PORT")
    url = urlsplit((source.url or "").strip())
    is_https = url.scheme == "https"
    return Source(
        type=source.type,
        namespace=named[2],
        service=named[1],
        port=url.port or (443 if is_https else 80),
        scheme="https" if is_https else "http",
        path=url.path.rstrip("/") or None,
    )


def _by_the_network(source: Source, network: NetworkContext) -> str:
    host = _host(source)
    if source.url is not None and (
        _CLUSTER_NAME.fullmatch(host) or "." not in host.replace(":", ".")
    ):
        return "the VPC would not work, because that name exists only inside the cluster"
    target = "the cluster's private endpoint" if source.url is None else "an internal load balancer"
    if network.command_line:
        return f"the VPC would work for {target}: run this on a machine in that network"
    if network.in_private_network:
        return "the VPC is already in use: check its routes, and the target's security group"
    settings = "SubnetIds and SecurityGroupIds, or on Google Cloud vpc_connector"
    return f"the VPC would work for {target}: set the stack's {settings}"


def _host(source: Source) -> str:
    return urlsplit((source.url or "").strip()).hostname or ""
