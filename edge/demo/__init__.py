"""A simulated camera, and a bundle trained on its parts."""
