"""Training the gates, which propose the candidate columns."""
