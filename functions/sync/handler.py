"""Reads an upload or a live source into an inventory, and answers Slack."""

from tonnage.hosts.sqs import worker

handler = worker("sync")
