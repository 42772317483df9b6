"""Accrues days of cost, closes months and builds exports."""

from tonnage.hosts.sqs import worker

handler = worker("accrue")
