"""From a data set to the numbers that a model is fitted on: its inputs and its target."""
