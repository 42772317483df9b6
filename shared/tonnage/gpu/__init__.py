"""Judges the facts of a GPU scan: which devices were paid for and did nothing."""
