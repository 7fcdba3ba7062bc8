"""Writing results and reading them back."""
