"""Readers of shots, and writers of results."""
