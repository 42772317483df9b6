"""Clusters: their settings, how their syncs are going, and deleting them."""
