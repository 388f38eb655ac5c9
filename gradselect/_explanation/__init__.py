"""What a fit can say about each column, beyond its rank: why it was kept or dropped, and how it acts."""
