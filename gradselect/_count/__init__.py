"""How many columns to keep."""
