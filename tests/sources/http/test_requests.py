"""What is sent, and with which credentials."""

import gzip
import logging
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from botocore.credentials import Credentials as AwsKeys
from google.auth.exceptions import RefreshError

from tests.support.loopback import Reply, in_turn, serve, sigv4_signature
from tonnage.model.errors import InvalidInputError, SourceError, TonnageError
from tonnage.model.sources import Credentials, Source
from tonnage.sources.http.auth import CloudIdentity
from tonnage.sources.http.connection import Limits, connect

QUERY = {"query": 'sum by (a) (up{b=~"x+y|ü/&"})'}
NOBODY = Credentials()


def sent(method="GET", credentials=NOBODY, ending="", source=None, **options):
    with serve(in_turn(Reply())) as server:
        source = Source(**{"type": "prometheus", "url": server.url + ending, **(source or {})})
        with connect(source, credentials, allow_loopback=True, **options) as connection:
            connection.request(method, "/api/v1/query", QUERY)
    return server.requests[0]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_parameters_arrive_as_they_were_given(method):
    request = sent(method)
    assert (request.method, request.params) == (method, QUERY)
    assert bool(request.body) == (method == "POST")


@pytest.mark.parametrize(
    ("kind", "ending", "prefix"),
    [
        ("prometheus", "/", ""),
        ("prometheus", "/select/0/prometheus/", "/select/0/prometheus"),
        ("prometheus", "/prom/api/v1/query", "/prom"),
        ("prometheus", "/api/v1/query_range?query=up", ""),
        ("prometheus", "/graph?g0.expr=up#x ", ""),
        ("prometheus", "/telegraph", "/telegraph"),
        ("kubecost", "/model/allocation?window=7d", "/model"),
        ("opencost", "/allocation/compute", ""),
    ],
)
def test_a_pasted_url_keeps_its_prefix_and_loses_its_page(kind, ending, prefix):
    assert sent(ending=ending, source={"type": kind}).path == f"{prefix}/api/v1/query"


def test_a_password_and_a_tenant_are_sent_together():
    credentials = Credentials(username="al", password="pw", headers={"X-Scope-OrgID": "shop"})
    headers = sent(credentials=credentials).headers
    assert (headers["Authorization"], headers["X-Scope-OrgID"]) == ("Basic YWw6cHc=", "shop")


def test_a_token_file_is_read_again_for_each_request(tmp_path):
    file = tmp_path / "token"
    with serve(in_turn(Reply())) as server:
        source = Source(type="prometheus", url=server.url)
        with connect(source, allow_loopback=True, token_file=file) as connection:
            for token, encoding in (("1\n", "utf-8"), ("2\r\n", "utf-8-sig"), ("3\r\n", "utf-16")):
                file.write_text(token, encoding)
                connection.request("GET", "/", {})
    assert [r.headers["Authorization"] for r in server.requests] == [f"Bearer {n}" for n in "123"]


def test_a_token_file_that_cannot_be_used_is_named(tmp_path):
    file = tmp_path / "token"
    with pytest.raises(InvalidInputError, match="token cannot be read"):
        sent(token_file=file)
    file.write_text("\n")
    with pytest.raises(InvalidInputError, match="token is empty"):
        sent(token_file=file)
    with pytest.raises(InvalidInputError, match="cannot be used together"):
        sent(credentials=Credentials(username="al"), token_file=file)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_sigv4_signature_covers_what_the_server_receives(method):
    identity = CloudIdentity(aws_credentials=lambda: AwsKeys("AKID", "secret", "session"))
    source = {"cloud_auth": "sigv4", "region": "eu-west-1"}
    request = sent(method, ending="/workspaces/ws-1", source=source, identity=identity)
    signed = {
        name: request.headers[name] for name in ("host", "x-amz-date", "x-amz-security-token")
    }
    scope = signed["x-amz-date"], "eu-west-1", "aps"
    params = request.params if method == "GET" else {}
    signature = sigv4_signature("secret", scope, method, request.path, params, signed, request.body)
    assert request.headers["Authorization"].endswith(f"Signature={signature}")


def test_sigv4_falls_back_on_the_host_s_own_keys():
    request = sent(source={"cloud_auth": "sigv4", "region": "us-east-1"})
    assert "Credential=testing/" in request.headers["Authorization"]


def test_google_s_token_is_sent_as_a_bearer():
    identity = CloudIdentity(google_token=lambda: "ya29.x")
    request = sent(source={"cloud_auth": "google"}, identity=identity)
    assert request.headers["Authorization"] == "Bearer ya29.x"


def test_expired_google_credentials_say_how_to_sign_in():
    def expired():
        raise RefreshError("invalid_grant")

    with pytest.raises(SourceError, match="gcloud auth application-default login"):
        sent(source={"cloud_auth": "google"}, identity=CloudIdentity(google_token=expired))


@pytest.mark.parametrize("status", [302, 400, 401, 403, 429, 500])
def test_a_token_that_the_server_quotes_reaches_no_error_or_log(status, caplog):
    token = "s3cret/token"
    caplog.set_level(logging.DEBUG)
    with serve(lambda r: Reply({"error": f"bad {r.headers['Authorization']}"}, status)) as server:
        source, limits = Source(type="prometheus", url=server.url), Limits(pause_seconds=())
        credentials = Credentials(bearer_token=token)
        with (
            connect(source, credentials, allow_loopback=True, limits=limits) as connection,
            pytest.raises(TonnageError) as caught,
        ):
            connection.request("GET", "/", {})
    error = caught.value
    shown = [traceback.format_exception(error), vars(error), vars(connection), caplog.text]
    assert token not in repr(shown)


def test_threads_each_get_their_own_reply():
    def echo(request):
        return Reply(gzip.compress(request.body), headers={"Content-Encoding": "gzip"})

    with (
        serve(echo) as server,
        connect(Source(type="prometheus", url=server.url), allow_loopback=True) as connection,
        ThreadPoolExecutor(4) as pool,
    ):
        replies = list(
            pool.map(lambda n: connection.request("POST", "/", {"n": str(n)}), range(60))
        )
    assert replies == [f"n={n}".encode() for n in range(60)]


def test_tls_is_checked_against_the_name_although_the_address_is_dialled():
    authority = trustme.CA()
    pem = authority.cert_pem.bytes().decode()

    def ask(host, ca):
        source = Source(type="prometheus", url=f"https://{host}:{server.port}", ca_certificate=ca)
        with connect(source, allow_loopback=True, resolve=lambda _: ["127.0.0.1"]) as connection:
            return connection.request("GET", "/", {})

    with serve(in_turn(Reply()), authority.issue_cert("metrics.test")) as server:
        assert ask("metrics.test", pem) == b"{}"
        for host, ca in (("other.test", pem), ("metrics.test", None)):
            with pytest.raises(SourceError, match="certificate was not accepted") as caught:
                ask(host, ca)
            assert caught.value.code == "source_tls"
    assert [r.headers["Host"] for r in server.requests] == [f"metrics.test:{server.port}"]


def test_checking_a_source_loads_no_http_or_cloud_library():
    script = (
        "import sys, tonnage.sources.http.connection;"
        "print({'httpx', 'google.auth', 'botocore'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
