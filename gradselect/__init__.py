"""Pick the columns of a table that matter, by gradient descent."""

from gradselect._selector import GradientFeatureSelector

__all__ = ["GradientFeatureSelector"]
