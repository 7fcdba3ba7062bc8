"""This package describes the detector, its charge, and the statistics of speckle."""
