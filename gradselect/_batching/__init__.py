"""Which rows make up batches and folds."""
