"""What needs nothing else of gradselect."""
