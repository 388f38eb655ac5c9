"""The methods that explain a fitted selector."""


class ExplainMixin:
    """Gives a selector ``effects``, ``markers`` and ``pairs``."""
