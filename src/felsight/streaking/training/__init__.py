"""Training and scoring restoration models, and comparing rings."""
