"""This package reads per-shot values from a table, and applies the conditions that choose shots."""
