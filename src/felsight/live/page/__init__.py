"""The live page: what state the run is in, what is shown of each instrument, and its server."""
