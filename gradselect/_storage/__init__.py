"""Stored files: the archive, fingerprints and migrations."""
