"""This package retrieves the X-ray pulse from a shot."""
