"""From columns to inputs, and from inputs to gates."""
