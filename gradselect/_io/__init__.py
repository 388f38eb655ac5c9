"""Reading tables from files and streams, and writing some of their columns back."""
