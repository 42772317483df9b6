"""Runs any job once, however its messages arrive. It knows no feature."""
