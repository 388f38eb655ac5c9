"""Judging a selector on held-out rows: ``evaluate``, ``stability``, and the report."""
