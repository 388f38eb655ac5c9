"""Which columns are real. These use the selector from outside."""
