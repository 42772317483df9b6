"""Refreshes bills, commitments and list prices."""

from tonnage.hosts.sqs import worker

handler = worker("prices")
