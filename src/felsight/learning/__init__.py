"""Model folders, the inference runtime and the training loop."""
