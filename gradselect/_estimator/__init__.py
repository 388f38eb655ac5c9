"""The scikit-learn face: arguments, one fit, its result, and ``transform``."""
