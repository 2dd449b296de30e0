"""From a loaded model to a checked bundle."""
