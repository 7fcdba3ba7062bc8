"""Training and scoring photon counters."""
