"""This package describes the ring, and how a laser streaks electrons into it."""
