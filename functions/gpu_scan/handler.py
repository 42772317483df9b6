"""Scans a cluster for GPUs that did nothing."""

from tonnage.hosts.sqs import worker

handler = worker("gpu_scan")
