"""Tests of which columns are real, at a stated false discovery rate."""
