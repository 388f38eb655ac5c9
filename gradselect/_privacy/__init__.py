"""Differentially private selection. docs/privacy.md states the guarantee."""
