"""From frames to photons."""
