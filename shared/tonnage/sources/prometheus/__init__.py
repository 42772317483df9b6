"""Reads a cluster from any server that speaks the Prometheus query API."""
