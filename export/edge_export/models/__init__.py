"""Our PyTorch networks."""
