"""The detector, its charge, and the statistics of speckle."""
