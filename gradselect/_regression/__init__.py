"""The regression on all rows, which orders the candidate columns and counts them."""
