"""Reading users' model files without running code from them."""
