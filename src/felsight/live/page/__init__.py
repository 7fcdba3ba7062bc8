"""This package works out the live page's state and panels for each instrument, and serves them."""
