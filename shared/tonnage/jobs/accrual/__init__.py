"""Accruing what each day really cost."""
