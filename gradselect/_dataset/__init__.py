"""The data set: checking what the user passed, reading its text, and finding how its rows depend on each other."""
