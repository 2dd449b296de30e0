"""From a frame's pixels to the model's input."""
