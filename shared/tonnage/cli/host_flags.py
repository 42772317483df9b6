"""Reaching a host's storage from the command line."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Option

from tonnage.model.errors import InvalidInputError
from tonnage.model.jobs import Topic

if TYPE_CHECKING:
    from tonnage.jobs.engine.services import Services


@dataclass(frozen=True)
class HostFlags:
    data: Annotated[
        Path | None, Option("--data", metavar="DIR", help="The folder of `tonnage serve`.")
    ] = None
    stack: Annotated[
        str | None, Option("--stack", metavar="NAME", help="An AWS stack in the default region.")
    ] = None
    gcp: Annotated[
        bool,
        Option(
            "--gcp",
            help="The Google Cloud host that TONNAGE_PROJECT, TONNAGE_REGION, TONNAGE_NAME "
            "and TONNAGE_BUCKET name.",
        ),
    ] = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.data, self.stack, self.gcp))) != 1:
            message = "name one host: --data DIR, --stack NAME or --gcp"
            raise InvalidInputError("invalid_argument", message)

    def services(self) -> "Services":
        from tonnage.wiring import aws_host, local_host

        if self.data:
            return local_host(self.data, lambda: "").services
        return aws_host(stack_settings(self.stack)).services if self.stack else _on_google()


def stack_settings(name: str) -> dict[str, str]:
    """What the stack's functions find in their environment, from its outputs."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    from tonnage.storage.aws.clients import CONFIG

    try:
        client = boto3.client("cloudformation", config=CONFIG)
        [stack] = client.describe_stacks(StackName=name)["Stacks"]
    except (BotoCoreError, ClientError) as error:
        message = f'cannot read the stack "{name}": {error}; check AWS_PROFILE and the region'
        raise InvalidInputError("stack_unreadable", message) from error
    outputs = {each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", ())}
    wanted = {"TABLE": "TableName", "BUCKET": "BucketName", "SECRET_PREFIX": "SecretPrefix"} | {
        f"QUEUE_{topic.upper()}": f"{topic.title().replace('_', '')}QueueUrl"
        for topic in get_args(Topic)
    }
    if missing := [output for output in wanted.values() if output not in outputs]:
        message = f'the stack "{name}" has no output {missing[0]}; name a deployed Tonnage stack'
        raise InvalidInputError("stack_unreadable", message)
    return {f"TONNAGE_{setting}": outputs[output] for setting, output in wanted.items()}


def _on_google() -> "Services":
    from tonnage.wiring import gcp_host

    names = [f"TONNAGE_{name}" for name in ("PROJECT", "REGION", "NAME", "BUCKET")]
    if missing := [name for name in names if not os.environ.get(name)]:
        raise InvalidInputError("invalid_settings", f"--gcp needs {', '.join(missing)} to be set")
    try:
        # The service account only signs links and tasks, and copying makes neither.
        return gcp_host({"TONNAGE_SERVICE_ACCOUNT": "", **os.environ}).services
    except ImportError as error:
        message = "--gcp needs Google's clients; install Tonnage with its `gcp` extra"
        raise InvalidInputError("missing_extra", message) from error
