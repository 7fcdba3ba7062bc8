"""Simulated speckle, photons and frames."""
