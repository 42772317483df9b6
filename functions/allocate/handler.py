"""Prices an inventory and publishes its snapshot; purges deleted clusters."""

from tonnage.hosts.sqs import worker

handler = worker("allocate")
