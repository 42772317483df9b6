"""`tonnage redrive`."""

from typing import Annotated, get_args

from typer import Option

from tonnage.cli.failures import tell
from tonnage.cli.host_flags import stack_settings
from tonnage.cli.output import print_bytes
from tonnage.model.jobs import Topic
from tonnage.render.text import printable


def redrive(
    stack: Annotated[
        str, Option("--stack", metavar="NAME", help="An AWS stack in the default region.")
    ],
    queue: Annotated[Topic | None, Option("--queue", help="Only this queue's.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what would happen, and move nothing.")
    ] = False,
) -> None:
    """Send a stack's dead letters back to their queues, and say what becomes of each."""
    import boto3

    from tonnage.hosts.dead_letters import DeadLetters, fate_of
    from tonnage.storage.aws.clients import CONFIG
    from tonnage.wiring import aws_host

    settings = stack_settings(stack)
    services = aws_host(settings).services
    sqs = boto3.client("sqs", config=CONFIG)
    sent = left = 0
    for topic in [queue] if queue else get_args(Topic):
        letters = DeadLetters(sqs, topic, settings[f"TONNAGE_QUEUE_{topic.upper()}"])
        with letters.held() as waiting:
            for letter in waiting:
                fate = fate_of(services, letter.body)
                if fate and not dry_run:
                    services.queue.send(topic, letter.body)
                    letters.delete(letter)
                sent, left = sent + bool(fate), left + (not fate)
                line = f"{topic}: {fate or f'message {letter.id} cannot be read, and stays'}"
                print_bytes(printable(line).encode(), b"\n")
    tell(f"{'Would send' if dry_run else 'Sent'} back {sent:,}. Unreadable: {left:,}.")
