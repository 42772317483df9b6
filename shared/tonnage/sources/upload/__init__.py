"""Reads an uploaded cluster, in CSV or JSON, however it was saved."""
