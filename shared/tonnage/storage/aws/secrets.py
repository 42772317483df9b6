"""Secrets in Secrets Manager, each named `prefix` + its name."""

import time
from typing import Final

import boto3
from botocore.exceptions import ClientError

from tonnage.storage.aws.clients import CONFIG, LazyClient, aws_errors, error_code
from tonnage.storage.ports import check_secret

# A deletion finishes in the background. Until then, the name answers InvalidRequestException.
_BEING_DELETED: Final = "InvalidRequestException"
_ABSENT: Final = "ResourceNotFoundException"
_CREATED_MEANWHILE: Final = "ResourceExistsException"
_PAUSES_SECONDS: Final = (0.5, 1, 2, 4, 8)


class SecretsManagerSecrets:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._client = LazyClient(lambda: boto3.Session().client("secretsmanager", config=CONFIG))

    def get(self, name: str) -> str | None:
        full_name = self._prefix + name
        with aws_errors(f"the secret {full_name}"):
            try:
                return self._client().get_secret_value(SecretId=full_name)["SecretString"]
            except ClientError as error:
                if error_code(error) in (_ABSENT, _BEING_DELETED):
                    return None
                raise

    def put(self, name: str, value: str) -> None:
        check_secret(value)
        full_name = self._prefix + name
        with aws_errors(f"the secret {full_name}"):
            for pause_seconds in _PAUSES_SECONDS:
                try:
                    self._replace_or_create(full_name, value)
                except ClientError as error:
                    if error_code(error) not in (_BEING_DELETED, _CREATED_MEANWHILE):
                        raise
                    time.sleep(pause_seconds)
                else:
                    return
            self._replace_or_create(full_name, value)

    def delete(self, name: str) -> None:
        full_name = self._prefix + name
        # A recovery window would hold the name for a week. Forcing also accepts a missing secret.
        with aws_errors(f"the secret {full_name}"):
            self._client().delete_secret(SecretId=full_name, ForceDeleteWithoutRecovery=True)

    def _replace_or_create(self, full_name: str, value: str) -> None:
        try:
            self._client().put_secret_value(SecretId=full_name, SecretString=value)
        except ClientError as error:
            if error_code(error) != _ABSENT:
                raise
            self._client().create_secret(Name=full_name, SecretString=value)
