"""This package finds a detector's constants, from its own frames."""
