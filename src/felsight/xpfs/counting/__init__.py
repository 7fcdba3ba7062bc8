"""This package counts the photons in frames."""
