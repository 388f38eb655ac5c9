"""The three estimators, the steps of a fit, its result, and saving it."""
