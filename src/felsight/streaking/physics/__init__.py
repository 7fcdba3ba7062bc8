"""The ring, and how a laser streaks electrons into it."""
