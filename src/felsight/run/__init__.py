"""Drives an analysis over a file."""
