"""This package simulates speckle, photons and frames."""
