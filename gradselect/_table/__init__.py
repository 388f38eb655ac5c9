"""The rows to learn from, with their targets, weights, subjects and copies."""
