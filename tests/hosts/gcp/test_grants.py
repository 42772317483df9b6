"""The AWS roles are held to every call that the tests make. These grants are held to the roles."""

import re

import pytest

from tests.support.gcp import GRANTS
from tests.support.roles import Roles, as_list
from tests.support.stack import Template

_GRANT_OF = {
    "s3:GetObject": "read",
    "s3:PutObject": "write",
    "s3:DeleteObjectVersion": "delete",
    "sqs:SendMessage": "send",
    "secretsmanager:GetSecretValue": "read_secrets",
    "secretsmanager:PutSecretValue": "write_secrets",
    "secretsmanager:DeleteSecret": "delete_secrets",
}
ROLES = Roles(Template()).statements


def _short(resource):
    if queue := re.search(r"(\w+)Queue", resource):
        return re.sub(r"(?<=.)([A-Z])", r"_\1", queue[1]).lower()
    name = re.sub(r"^Bucket\.Arn/|^.*:secret:tonnage/[^/]+/", "", resource)
    return name.removesuffix("*").removesuffix("-??????")


def _on_aws(function):
    grants = {}
    for statement in ROLES[f"functions.{function}.handler.handler"]:
        for action in _GRANT_OF.keys() & set(as_list(statement["Action"])):
            names = map(_short, as_list(statement["Resource"]))
            grants.setdefault(_GRANT_OF[action], set()).update(names)
    return grants


@pytest.mark.parametrize("function", [handler.split(".")[1] for handler in ROLES])
def test_grants_yaml_gives_a_function_just_what_its_aws_role_has(function):
    granted = {}
    for part in ["api", "public"] if function == "api" else [function]:
        for grant, names in GRANTS[part].items():
            granted.setdefault(grant, set()).update(names)
    assert granted == _on_aws(function)
