"""This package finds the sample's dynamics from contrast and correlation."""
