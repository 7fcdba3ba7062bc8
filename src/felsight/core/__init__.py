"""Every layer shares these array types, errors, settings files and the analysis protocol."""
