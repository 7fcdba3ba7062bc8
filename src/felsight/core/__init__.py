"""What every layer shares: array types, errors, settings files and the analysis protocol."""
