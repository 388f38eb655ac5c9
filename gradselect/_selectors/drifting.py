"""The method that tells how a fitted selector's columns change over time."""


class DriftMixin:
    """Gives a selector ``drift``."""
