"""The run calibrates itself: what is fixed in the laboratory is fitted to many shots at once."""
