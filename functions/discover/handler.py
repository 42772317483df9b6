"""Scans linked accounts for clusters."""

from tonnage.hosts.sqs import worker

handler = worker("discover")
