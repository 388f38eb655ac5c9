"""From a table to a ranking and a count."""
