"""Signing in to EKS and GKE clusters with a cloud's credentials."""

from base64 import urlsafe_b64encode
from collections.abc import Callable
from functools import partial
from typing import Final

from tonnage.sources.http.auth import AwsCredentials, current_aws_keys, current_google_token
from tonnage.sources.kubernetes.config import KubeConfig, decode_pem

# What AWS's own tools ask for. EKS accepts a token for 15 minutes whatever this says.
_PRESIGNED_SECONDS: Final = 60


def for_eks(
    endpoint: str,
    ca: str,
    cluster_name: str,
    region: str,
    aws_credentials: AwsCredentials | None = None,
) -> KubeConfig:
    """`endpoint` and `ca` must come from `DescribeCluster`: the endpoint is sent a token."""
    return _config(endpoint, ca, partial(_eks_token, cluster_name, region, aws_credentials))


def for_gke(
    endpoint: str, ca: str | None, google_token: Callable[[], str] | None = None
) -> KubeConfig:
    """`endpoint` and `ca` must come from the GKE API: the endpoint is sent Google's token.

    A DNS endpoint has a public certificate, and takes no `ca`.
    """
    return _config(endpoint, ca, partial(current_google_token, google_token))


def _config(endpoint: str, ca: str | None, token: Callable[[], str]) -> KubeConfig:
    return KubeConfig(
        server="https://" + endpoint.rpartition("://")[2],
        ca_certificate=decode_pem(ca, "the cluster's CA certificate") if ca else None,
        token=token,
    )


def _eks_token(cluster_name: str, region: str, aws_credentials: AwsCredentials | None) -> str:
    """A presigned request that EKS sends on to STS, to learn who signed it."""
    from botocore.auth import SigV4QueryAuth
    from botocore.awsrequest import AWSRequest

    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    request = AWSRequest(
        method="GET",
        url=f"https://sts.{region}.{domain}/?Action=GetCallerIdentity&Version=2011-06-15",
        headers={"x-k8s-aws-id": cluster_name},
    )
    keys = current_aws_keys(aws_credentials)
    SigV4QueryAuth(keys, "sts", region, expires=_PRESIGNED_SECONDS).add_auth(request)
    return "k8s-aws-v1." + urlsafe_b64encode(str(request.url).encode()).decode().rstrip("=")
