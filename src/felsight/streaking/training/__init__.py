"""This package trains and scores restoration models, and compares rings."""
