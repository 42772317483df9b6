"""Reads the facts of a GPU scan from the Kubernetes API and Prometheus."""
