"""Per-shot values from a table, and the conditions that choose shots."""
