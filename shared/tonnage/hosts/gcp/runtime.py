"""One Cloud Run process's adapters, made when the first request needs them, and its logs."""

import logging
import os
import re
import sys
from functools import cache
from typing import Final

import msgspec
from flask import has_request_context, request

from tonnage.hosts.caching import KeptForAMinute
from tonnage.hosts.logs import causes
from tonnage.model.jobs import CORRELATION_ID
from tonnage.wiring import GcpHost, gcp_host

# Any other attribute of a record was passed as `extra`.
_STANDARD: Final = vars(logging.makeLogRecord({})).keys()


@cache
def host() -> GcpHost:
    return gcp_host()


@KeptForAMinute
def secret(name: str) -> str | None:
    """One that the user set by hand."""
    return host().services.secrets.get(name)


class CloudLoggingFormatter(logging.Formatter):
    """The JSON lines that Cloud Logging reads from standard output."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {name: value for name, value in vars(record).items() if name not in _STANDARD} | {
            "severity": record.levelname,
            "message": record.getMessage(),
            "logger": record.name,
            "correlation_id": CORRELATION_ID.get(),
        }
        if trace := trace_id():
            project = os.environ.get("TONNAGE_PROJECT")
            entry["logging.googleapis.com/trace"] = f"projects/{project}/traces/{trace}"
        if record.exc_info:
            entry["causes"] = list(causes(record.exc_info[1]))
        return msgspec.json.encode(entry, enc_hook=str).decode()


@cache
def start_logging() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(CloudLoggingFormatter())
    logger = logging.getLogger("tonnage")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def trace_id() -> str | None:
    """A caller can set the header, and a job stores the id, so only a real one is taken."""
    header = request.headers.get("X-Cloud-Trace-Context", "") if has_request_context() else ""
    found = re.match(r"[0-9a-fA-F]{32}\b", header)
    return found[0] if found else None
