"""Linked cloud accounts, and the clusters found in them."""
