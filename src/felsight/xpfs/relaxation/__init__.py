"""From contrast and correlation to the sample's dynamics."""
