"""Training our own models."""
