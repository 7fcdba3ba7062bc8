"""The functions behind the live commands."""
