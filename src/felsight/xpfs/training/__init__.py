"""This package trains and scores photon counters."""
