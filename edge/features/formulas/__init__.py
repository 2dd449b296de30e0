"""From the passes' counts and sums to descriptors. Nothing here reads pixels, and a ratio over zero is 0."""
