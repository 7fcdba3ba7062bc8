"""These are the functions behind the live commands."""
