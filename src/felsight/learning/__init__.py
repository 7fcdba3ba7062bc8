"""This package holds model folders, the inference runtime and the training loop."""
