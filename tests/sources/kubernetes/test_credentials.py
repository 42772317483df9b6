import json
import os
import sys
import traceback
from base64 import urlsafe_b64decode
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml
from botocore.credentials import Credentials

from tests.support.loopback import sigv4_signature
from tonnage.clouds.aws.reader import eks_token
from tonnage.model.errors import InvalidInputError, SourceError
from tonnage.sources.kubernetes.config import in_cluster
from tonnage.sources.kubernetes.kubeconfig import from_kubeconfig

PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
log = pathlib.Path(sys.argv[1])
with log.open("a") as file:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=file)
runs = len(log.read_text().splitlines())
status = {{"token": f"token-{{runs}}", "expirationTimestamp": os.environ["EXPIRY"]}}
print(json.dumps({{"kind": "ExecCredential", "status": status}}))
"""


def write(path, user=None, name="a", **cluster):
    path.parent.mkdir(exist_ok=True)
    document = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.test", **cluster}}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(yaml.safe_dump(document))
    return path


def with_plugin(tmp_path, lifetime):
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o700)
    settings = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./plugin",
        "args": [str(tmp_path / "log")],
        "env": [{"name": "EXPIRY", "value": (datetime.now(UTC) + lifetime).isoformat()}],
        "provideClusterInfo": True,
    }
    return from_kubeconfig(write(tmp_path / "config", {"exec": settings}))


def test_the_first_file_in_kubeconfig_wins_and_each_keeps_its_folder(tmp_path, monkeypatch):
    files = [
        tmp_path / "missing",
        write(tmp_path / "one" / "config", {"token": "first"}),
        write(tmp_path / "two" / "config", {"token": "second"}),
        write(tmp_path / "three" / "config", {"tokenFile": "token"}, name="b"),
    ]
    (tmp_path / "three" / "token").write_text("from-file\n")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    current, other = from_kubeconfig(), from_kubeconfig(None, "b")
    assert (current.server, current.token()) == ("https://a.test", "first")
    assert (other.server, other.token()) == ("https://b.test", "from-file")


def test_a_kubeconfig_saved_by_powershell_is_read(tmp_path):
    path = write(tmp_path / "config", {"token": "t"})
    path.write_text(path.read_text(), encoding="utf-16")
    assert from_kubeconfig(path).token() == "t"


def test_an_unknown_context_lists_the_known_ones(tmp_path):
    with pytest.raises(InvalidInputError, match='no context "prod"; name one of a'):
        from_kubeconfig(write(tmp_path / "config"), "prod")


def test_no_kubeconfig_says_where_it_was_looked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    with pytest.raises(InvalidInputError, match=r"no kubeconfig at .*none"):
        from_kubeconfig()


def test_broken_yaml_gives_its_line_and_not_the_token_on_it(tmp_path):
    secret = "hunter2"
    (tmp_path / "config").write_text(f"users:\n- token: {secret}: x\n")
    with pytest.raises(InvalidInputError, match="line 2") as caught:
        from_kubeconfig(tmp_path / "config")
    assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("user", "cluster", "named"),
    [
        ({}, {"insecure-skip-tls-verify": True}, "insecure-skip-tls-verify"),
        ({}, {"proxy-url": "socks5://proxy.test"}, "proxy-url"),
        ({}, {"certificate-authority": "gone.pem"}, "gone.pem cannot be read"),
        ({}, {"certificate-authority-data": "DATA+OMITTED"}, "not base64"),
        ({"auth-provider": {"name": "gcp"}}, {}, "auth-provider"),
        ({"as": "viewer", "token": "t"}, {}, '"as"'),
        ({"client-key-data": "YQ=="}, {}, "only one of"),
        ({"token": ["t"]}, {}, "not a kubeconfig"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(tmp_path, user, cluster, named):
    with pytest.raises(InvalidInputError, match=named):
        from_kubeconfig(write(tmp_path / "config", user, **cluster))


def test_a_plugin_runs_once_while_its_token_lasts(tmp_path):
    config = with_plugin(tmp_path, timedelta(hours=1))
    assert [config.token(), config.client_certificate(), config.token()] == [
        "token-1",
        None,
        "token-1",
    ]
    assert json.loads((tmp_path / "log").read_text()) == {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "spec": {"interactive": False, "cluster": {"server": "https://a.test"}},
    }


def test_a_plugin_runs_again_when_its_token_expires(tmp_path):
    config = with_plugin(tmp_path, timedelta(0))
    assert [config.token(), config.token()] == ["token-1", "token-2"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"command": "./absent", "installHint": "Get it\nfrom IT"},
            "cannot be run.*Get it from IT",
        ),
        ({"command": sys.executable, "args": ["-c", "exit(3)"]}, "exited with status 3"),
        ({"command": sys.executable, "args": ["-c", "print('hi')"]}, "printed no ExecCredential"),
    ],
)
def test_a_failing_plugin_is_named(tmp_path, settings, cause):
    with pytest.raises(SourceError, match=cause):
        from_kubeconfig(write(tmp_path / "config", {"exec": settings})).token()


def test_outside_a_pod_there_is_no_service_account(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(InvalidInputError, match="not a pod"):
        in_cluster()


def test_an_eks_token_is_a_presigned_sts_call_bound_to_the_cluster():
    keys = Credentials("AKID", "secret", "session")
    token = eks_token("shop", "eu-west-1", keys.get_frozen_credentials())
    assert token.startswith("k8s-aws-v1.")
    assert "=" not in token
    url = urlsplit(urlsafe_b64decode(token.removeprefix("k8s-aws-v1.") + "==").decode())
    params = dict(parse_qsl(url.query))
    assert (url.netloc, params["Action"]) == ("sts.eu-west-1.amazonaws.com", "GetCallerIdentity")
    assert params["X-Amz-Security-Token"] == "session"
    signature = params.pop("X-Amz-Signature")
    headers = {"host": url.netloc, "x-k8s-aws-id": "shop"}
    scope = params["X-Amz-Date"], "eu-west-1", "sts"
    assert signature == sigv4_signature("secret", scope, "GET", "/", params, headers, b"")
