"""This package turns what the tubes record into images, and finds which tubes can be believed."""
