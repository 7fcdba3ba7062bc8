"""Drives any analysis over a run of shots, and gives its result."""
