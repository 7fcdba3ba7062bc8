"""This package reads live shots, from a socket or from a file that is still being written."""
