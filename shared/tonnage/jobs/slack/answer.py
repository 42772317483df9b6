"""Running a queued Slack command, and posting its result or the reason for its failure."""

from contextlib import suppress
from datetime import timedelta
from typing import Final

from msgspec.structs import replace

from tonnage.jobs.engine.attempts import Attempt
from tonnage.jobs.engine.children import keep_waiting
from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import get_job, succeeded
from tonnage.jobs.slack.accept import reply_secret
from tonnage.jobs.slack.commands import COMMANDS, Command
from tonnage.model.errors import NotFoundError, TonnageError, TransientError
from tonnage.model.jobs import Child, Job
from tonnage.render.slack.blocks import Message, plain_message

# A `response_url` lasts 30 minutes.
_LAST_CHANCE: Final = timedelta(minutes=27)


def answer(attempt: Attempt) -> Job:
    try:
        outcome = _run(attempt)
    except TransientError:
        raise
    except TonnageError as error:
        outcome = plain_message(error.message)
    if isinstance(outcome, Job):
        return outcome
    _post(attempt.services, attempt.job, outcome)
    return succeeded(attempt.services, attempt.job)


def tidy(services: Services, job: Job) -> None:
    """Someone is still waiting if the job failed for any reason but Slack's own."""
    if job.status == "failed" and job.error and not job.error.code.startswith("slack_"):
        with suppress(TonnageError):
            _post(services, job, plain_message(f"That did not work: {job.error.message}"))
    services.secrets.delete(reply_secret(job.id))


def _run(attempt: Attempt) -> Message | Job:
    """The message to post, or this job again if there is still something to wait for."""
    name, _, text = (attempt.job.subject or "").partition(" ")
    command = COMMANDS[name.lower()]
    if not attempt.job.children:
        started = command.begin(attempt.services, text)
        if not isinstance(started, Job):
            return started
        attempt.save(replace(attempt.job, children=[Child(started.id, text)]))
    return _await(attempt, command)


def _await(attempt: Attempt, command: Command) -> Message | Job:
    services, waiting = attempt.services, keep_waiting(attempt)
    [child] = attempt.job.children
    if waiting and services.now() - attempt.job.at < _LAST_CHANCE:
        return waiting
    if waiting:
        return plain_message(f"Still working on {child.subject} (job {child.id}). Ask again later.")
    if child.error:
        return plain_message(f"{attempt.job.subject} failed: {child.error.message}")
    assert command.finish
    return command.finish(services, get_job(services, child.id))


def _post(services: Services, job: Job, message: Message) -> None:
    from tonnage.jobs.slack.posting import post

    response_url = services.secrets.get(reply_secret(job.id))
    if response_url is None:
        raise NotFoundError("slack_reply_lost", "the address to reply to was not stored")
    post(response_url, message)
