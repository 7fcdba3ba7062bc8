"""From what the tubes record to images, and which tubes can be believed."""
