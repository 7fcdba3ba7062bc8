"""From photons to speckle contrast."""
