"""This package reads shots and writes results."""
