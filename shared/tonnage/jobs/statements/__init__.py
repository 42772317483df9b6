"""Statements from stored days: reading, exporting and closing them."""
