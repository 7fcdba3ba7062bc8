"""A detector's constants, from its own frames."""
