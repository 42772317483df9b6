"""What a real API server cannot be made to do on demand."""

from contextlib import contextmanager

import pytest

from tests.support.loopback import Reply, in_turn, serve
from tonnage.model.errors import InvalidInputError, SourceError, TransientError
from tonnage.sources.http.connection import HttpRefusal
from tonnage.sources.kubernetes.client import open_kube
from tonnage.sources.kubernetes.config import KubeConfig, from_url

EXPIRED = Reply({"kind": "Status", "reason": "Expired", "metadata": {"continue": "later"}}, 410)


def page(items, next_page=""):
    return Reply({"metadata": {"continue": next_page}, "items": items})


@contextmanager
def kube(*replies):
    with (
        serve(in_turn(*replies)) as server,
        open_kube(from_url(server.url), allow_loopback=True) as client,
    ):
        yield client, server.requests


def test_an_expired_list_starts_again_and_keeps_nothing_of_its_first_try():
    replies = page(["old"], "a"), EXPIRED, page(["x"], "b"), page([], "c"), page(["y"])
    with kube(*replies) as (client, requests):
        assert client.list("/api/v1/pods", str) == ["x", "y"]
    assert [request.params.get("continue") for request in requests] == [None, "a", None, "b", "c"]


def test_a_list_that_keeps_expiring_gives_up():
    with kube(EXPIRED) as (client, _), pytest.raises(TransientError, match="pods expired 3 times"):
        client.list("/api/v1/pods", str)


def test_a_page_that_repeats_is_an_error_and_not_a_loop():
    with kube(page(["x"], "a")) as (client, _), pytest.raises(SourceError, match="came twice"):
        client.list("/api/v1/pods", str)


def test_another_server_s_json_is_not_an_empty_cluster():
    with kube(Reply({"ok": True})) as (client, _), pytest.raises(SourceError, match="`items`"):
        client.list("/api/v1/pods", str)


def test_a_query_goes_through_the_service_proxy_as_a_get():
    with kube(Reply(b'{"up": 1}')) as (client, requests):
        connection = client.service_connection("mon", "prom", 9090, scheme="https", prefix="/p/")
        assert connection.request("POST", "/api/v1/query", {"query": "a + b"}) == b'{"up": 1}'
    (request,) = requests
    assert (request.method, request.params) == ("GET", {"query": "a + b"})
    assert request.path == "/api/v1/namespaces/mon/services/https:prom:9090/proxy/p/api/v1/query"


def test_a_service_s_own_404_reaches_its_reader():
    with kube(Reply(b"404 page not found", 404)) as (client, _), pytest.raises(HttpRefusal):
        client.service_connection("mon", "opencost", 9003).request("GET", "/model/allocation", {})


@pytest.mark.parametrize("name", ["..", "a/b", "", "%2e%2e"])
def test_a_name_cannot_lead_to_another_path(name):
    with kube(Reply()) as (client, _), pytest.raises(InvalidInputError, match="cannot be a name"):
        client.service_connection(name, "prom", 9090)


def test_a_deployed_function_does_not_take_loopback_for_a_cluster():
    with serve(in_turn(Reply())) as server, pytest.raises(InvalidInputError, match="loopback"):
        open_kube(from_url(server.url), allow_loopback=False).__enter__()


def test_a_token_is_not_sent_in_the_clear():
    config = KubeConfig(server="http://cluster.invalid", token=lambda: "secret")
    with pytest.raises(InvalidInputError, match="in the clear"):
        open_kube(config, allow_loopback=False).__enter__()
