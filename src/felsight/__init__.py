"""Angular streaking and XPFS analysis for X-ray free-electron lasers."""
