"""Models: a batch and gates in, a loss and its gradients out."""
