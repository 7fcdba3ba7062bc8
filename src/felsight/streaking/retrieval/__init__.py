"""From a shot to its X-ray pulse."""
