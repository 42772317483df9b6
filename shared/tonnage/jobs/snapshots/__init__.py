"""Snapshots: reading an upload or a live source, pricing it and publishing it."""
