import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from unittest import mock
from urllib.parse import parse_qsl, unquote

import pytest
from botocore.credentials import Credentials
from botocore.exceptions import CredentialRetrievalError

from tests.support.aws_clouds import LINKED_ACCOUNT, aws_account
from tests.support.google import PROVIDER, SERVICE_ACCOUNT, error, gcp_account, key_file
from tonnage.clouds.aws.access import AwsAccess
from tonnage.clouds.gcp.access import GoogleAccess
from tonnage.clouds.registry import reader_for
from tonnage.model.errors import SourceError, TransientError
from tonnage.sources.http.auth import current_aws_keys


def test_a_role_is_assumed_again_before_its_keys_expire(cloud):
    def keys(call):
        number = len(cloud.requests("sts:AssumeRole"))
        expiry = datetime.now(UTC) + timedelta(minutes=2 if number == 1 else 60)
        names = dict.fromkeys(["AccessKeyId", "SecretAccessKey", "SessionToken"], f"key{number}")
        return {"Credentials": names | {"Expiration": expiry}}

    cloud.on("sts:AssumeRole", keys)
    credentials = AwsAccess(aws_account()).credentials()

    assert [credentials.get_frozen_credentials().access_key for _ in "ab"] == ["key2", "key2"]


@pytest.mark.parametrize(
    ("host", "used"),
    [("eu-west-1", "eu-west-1"), ("af-south-1", "us-east-1"), ("us-gov-west-1", "us-gov-west-1")],
)
def test_sts_is_asked_in_a_region_that_the_account_must_have(cloud, monkeypatch, host, used):
    monkeypatch.setenv("AWS_DEFAULT_REGION", host)
    access = AwsAccess(aws_account())

    assert access.caller_account() == LINKED_ACCOUNT
    assert {call.region for call in cloud.calls} == {used}
    assert access.client("sts", used).meta.endpoint_url == f"https://sts.{used}.amazonaws.com"


def test_an_unknown_profile_is_named(cloud, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")

    with pytest.raises(SourceError, match="absent"):
        AwsAccess(None).credentials()


def test_federation_exchanges_a_request_signed_with_the_hosts_aws_keys(google):
    access = GoogleAccess(gcp_account(workload_identity_provider=PROVIDER))

    assert access.token() == "ya29.federated"
    form = dict(parse_qsl(google.asked("/sts/")[0].body.decode()))
    signed = json.loads(unquote(form["subject_token"]))
    headers = {header["key"].lower(): header["value"] for header in signed["headers"]}
    assert form["audience"] == f"//iam.googleapis.com/{PROVIDER}"
    assert headers["x-goog-cloud-target-resource"] == form["audience"]
    assert signed["url"].startswith("https://sts.us-east-1.amazonaws.com?Action=GetCallerIdentity")
    assert "Credential=testing/" in headers["authorization"]


def test_a_federated_identity_can_act_as_a_service_account(google):
    account = gcp_account(workload_identity_provider=PROVIDER, service_account=SERVICE_ACCOUNT)

    assert GoogleAccess(account).token() == "ya29.impersonated"
    [request] = google.asked(f"{SERVICE_ACCOUNT}:generateAccessToken")
    assert request.headers["Authorization"] == "Bearer ya29.federated"


def test_a_refused_exchange_gives_googles_reason(google):
    refusal = {"error": "unauthorized_client", "error_description": "the attribute condition"}
    google.fail("/sts/", (400, refusal))

    with pytest.raises(SourceError, match="the attribute condition") as raised:
        GoogleAccess(gcp_account(workload_identity_provider=PROVIDER)).token()
    assert raised.value.code == "access_denied"


@pytest.mark.parametrize(("lifetime", "sign_ins"), [(3600, 1), (10, 2)])
def test_a_token_is_kept_until_it_is_about_to_expire(google, lifetime, sign_ins):
    google.token_seconds = lifetime
    access = GoogleAccess(gcp_account(service_account=SERVICE_ACCOUNT), key_file())

    assert [access.token(), access.token()] == ["ya29.key"] * 2
    assert len(google.requests) == sign_ins


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"type": "external_account"}, 'type "service_account"'),
        ({"token_uri": "http://127.0.0.1:9/token"}, "token_uri"),
        ({"private_key": "PRIVATE but broken"}, "private_key"),
        ({"client_email": None}, "client_email"),
    ],
)
def test_a_bad_key_is_refused_without_being_quoted_or_sent(google, changes, problem):
    with pytest.raises(SourceError, match=problem) as raised:
        GoogleAccess(gcp_account(), key_file(**changes)).token()

    assert raised.value.code == "invalid_key"
    assert "PRIVATE" not in raised.value.message
    assert google.requests == []


def test_a_lost_key_is_not_replaced_by_the_hosts_identity(google):
    with pytest.raises(SourceError, match="missing from the secret store"):
        GoogleAccess(gcp_account(has_service_account_key=True)).token()


@pytest.mark.parametrize(
    ("header", "seconds"), [("90", 90), ("90.5", 90.5), ("Fri, 01 Jan 2100 00:00:00 GMT", 3600)]
)
def test_a_long_retry_after_is_passed_on_instead_of_slept(google, header, seconds):
    google.fail("/container/", (*error(429, "Quota exceeded"), {"Retry-After": header}))

    with pytest.raises(TransientError) as raised:
        GoogleAccess(None, key_file()).get("container", "/v1/anything", None, dict)

    assert raised.value.retry_after_seconds == seconds
    assert len(google.asked("/container/")) == 1


def test_a_post_sends_json_and_keeps_its_parameters(google):
    google.on("POST", "/bigquery/q", lambda r: (200, r.query | json.loads(r.body)))

    reply = GoogleAccess(None, key_file()).call(
        "POST", "bigquery", "/q", {"a": 1, "b": None}, dict, {"c": True}
    )

    assert reply == {"a": "1", "c": True}


def test_credentials_go_to_no_other_endpoint_than_loopback(google, monkeypatch):
    monkeypatch.setenv("TONNAGE_GOOGLE_ENDPOINT", "not an address")

    with pytest.raises(SourceError, match="must be a loopback address"):
        GoogleAccess(None, key_file()).token()


def test_a_gcloud_sign_in_works_without_requests_or_the_aws_sdk(google, tmp_path):
    user = {"client_id": "a", "client_secret": "b", "refresh_token": "c", "quota_project_id": "q"}
    sign_in = tmp_path / "user.json"
    sign_in.write_text(json.dumps({"type": "authorized_user", **user}))
    program = (
        "import sys; sys.modules.update(requests=None, botocore=None)\n"
        "from tonnage.clouds.gcp.access import GoogleAccess\n"
        "GoogleAccess(None).get('container', '/v1/projects/p/locations/-/clusters', None, dict)"
    )
    settings = {"GOOGLE_APPLICATION_CREDENTIALS": str(sign_in), "GOOGLE_CLOUD_PROJECT": "p"}

    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)

    assert google.asked("/container/")[0].headers["x-goog-user-project"] == "q"


def test_a_failed_renewal_of_a_sources_keys_does_not_quote_the_helper(cloud):
    keys = reader_for(aws_account(role_arn=None)).source_credentials
    assert current_aws_keys(keys).access_key
    failure = CredentialRetrievalError(provider="custom-process", error_msg="s3cret")

    with (
        mock.patch.object(Credentials, "get_frozen_credentials", side_effect=failure),
        pytest.raises(SourceError) as raised,
    ):
        current_aws_keys(keys)

    assert raised.value.code == "no_cloud_credentials"
    assert "s3cret" not in raised.value.message
