"""What a source may be. Forbidden addresses go only to functions that open no socket."""

import socket

import pytest
import trustme

from tests.support.loopback import Reply, in_turn, serve
from tonnage.model.errors import InvalidInputError, SourceError
from tonnage.model.sources import Credentials, Source
from tonnage.sources.http.addresses import checked_addresses
from tonnage.sources.http.auth import check_source
from tonnage.sources.http.connection import connect

NEVER = [
    "169.254.169.254",
    "169.254.170.2",
    "fe80::1",
    "fd00:ec2::254",
    "::ffff:169.254.169.254",
    "64:ff9b::a9fe:a9fe",
    "2002:a9fe:a9fe::1",
    "100.100.100.200",
    "0.0.0.0",
    "::",
]
LOOPBACK = ["127.0.0.1", "127.8.8.8", "::1", "::ffff:127.0.0.1"]
NOBODY = Credentials()


def check(url="https://metrics.test", credentials=NOBODY, allow_loopback=False, **fields):
    source = Source(type="prometheus", url=url, **fields)
    return check_source(source, credentials, allow_loopback=allow_loopback)


def resolved(*addresses, allow_loopback=False):
    return checked_addresses("metrics.test", lambda _: addresses, allow_loopback=allow_loopback)


@pytest.mark.parametrize("address", NEVER)
def test_a_metadata_address_is_refused_as_typed_and_as_resolved(address):
    with pytest.raises(InvalidInputError) as typed:
        check(f"http://[{address}]" if ":" in address else f"http://{address}", allow_loopback=True)
    with pytest.raises(SourceError) as looked_up:
        resolved("10.0.0.1", address, allow_loopback=True)
    assert typed.value.code == looked_up.value.code == "forbidden_address"


@pytest.mark.parametrize("address", LOOPBACK)
def test_loopback_is_refused_unless_it_is_allowed(address):
    assert resolved(address, allow_loopback=True) == [address]
    with pytest.raises(SourceError, match="loopback"):
        resolved(address)


@pytest.mark.parametrize(
    "host", ["LOCALHOST.", "a.localhost", "127.1", "0x7f000001", "2852039166", "metadata.goog"]
)
def test_other_spellings_of_a_forbidden_address_are_refused(host):
    with pytest.raises(InvalidInputError, match=r"loopback|metadata"):
        check(f"http://{host}:9090")


def test_private_networks_are_allowed():
    private = ["10.1.2.3", "192.168.0.9", "100.64.0.1", "fd12::1"]
    assert resolved(*private) == private


def test_a_name_that_is_not_found_is_unreachable():
    def unknown(_):
        raise socket.gaierror

    with pytest.raises(SourceError, match=r"metrics\.test was not found"):
        checked_addresses("metrics.test", unknown, allow_loopback=False)


def test_nothing_is_sent_to_a_name_that_leads_to_loopback():
    with serve(in_turn(Reply())) as server:
        source = Source(type="prometheus", url=f"http://metrics.test:{server.port}")
        with (
            connect(source, allow_loopback=False, resolve=lambda _: ["127.0.0.1"]) as connection,
            pytest.raises(SourceError, match="loopback"),
        ):
            connection.request("GET", "/", {})
    assert server.requests == []


def test_requests_go_to_the_address_that_was_checked_without_another_lookup():
    answers = [["127.0.0.1"]]
    with serve(in_turn(Reply(headers={"Content-Length": 2, "Connection": "close"}))) as server:
        source = Source(type="prometheus", url=f"http://metrics.test:{server.port}")
        with connect(source, allow_loopback=True, resolve=lambda _: answers.pop()) as connection:
            assert [connection.request("GET", "/", {}) for _ in range(3)] == [b"{}"] * 3


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("metrics.test:9090", "must start with http"),
        ("file:///metrics", "must start with http"),
        ("https://al:hunter2@metrics.test", "user name or password"),
        ("https://al:hunter2/x@metrics.test", "host or port"),
        ("https://metrics.test/?token=hunter2", "parameters"),
        ("https://metrics.test:99999", "host or port"),
        ("https://", "host or port"),
        ("https://a b", "host or port"),
    ],
)
def test_a_bad_url_is_explained_and_not_repeated(url, cause):
    with pytest.raises(InvalidInputError, match=cause) as caught:
        check(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("credentials", "cause"),
    [
        ({"bearer_token": "Bearer hunter2"}, 'without "Bearer"'),
        ({"bearer_token": "hunter2", "username": "al"}, "cannot be used together"),
        ({"username": "al", "headers": {"AUTHORIZATION": "hunter2"}}, "cannot be used together"),
        ({"password": "hunter2"}, "needs a user name"),
        ({"username": "al:hunter2"}, "colon"),
        ({"headers": {"X-Key: hunter2": "1"}}, "header's name"),
        ({"headers": {"X-Key": "hunter2\r\nX-Other: 1"}}, "one line"),
        ({"headers": {"Host": "hunter2"}}, "set by Tonnage"),
    ],
)
def test_bad_credentials_are_explained_and_not_repeated(credentials, cause):
    with pytest.raises(InvalidInputError, match=cause) as caught:
        check(credentials=Credentials(**credentials))
    assert "hunter2" not in str(caught.value)


def test_a_bad_window_or_certificate_is_refused():
    authority = trustme.CA()
    with_key = (authority.cert_pem.bytes() + authority.private_key_pem.bytes()).decode()
    for fields, cause in (
        ({"window": "week"}, "24h, 7d"),
        ({"ca_certificate": "ca.pem"}, "not PEM"),
        ({"ca_certificate": with_key}, "private key"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            check(**fields)


@pytest.mark.parametrize(
    ("cloud_auth", "url"),
    [
        ("sigv4", "https://aps-workspaces.us-gov-west-1.amazonaws.com/workspaces/ws-1"),
        ("sigv4", "https://vpce-0a-b1.aps-workspaces.eu-west-1.vpce.amazonaws.com"),
        ("google", "https://monitoring.googleapis.com/v1/projects/p/location/global/prometheus"),
    ],
)
def test_a_cloud_s_credentials_may_go_to_its_own_prometheus(cloud_auth, url):
    assert check(url, cloud_auth=cloud_auth) is None


@pytest.mark.parametrize(
    ("cloud_auth", "url"),
    [
        ("sigv4", "https://aps-workspaces.us-east-1.amazonaws.com.example.test"),
        ("sigv4", "https://aps-workspaces.s3-us-west-2.amazonaws.com"),
        ("sigv4", "https://anyone.execute-api.us-east-1.amazonaws.com"),
        ("sigv4", "https://monitoring.googleapis.com"),
        ("google", "https://anyone.storage.googleapis.com"),
        ("google", "http://monitoring.googleapis.com"),
    ],
)
def test_a_cloud_s_credentials_go_nowhere_else(cloud_auth, url):
    with pytest.raises(InvalidInputError, match="sent only to"):
        check(url, cloud_auth=cloud_auth, region="us-east-1", allow_loopback=True)
