"""This package measures speckle contrast from photons."""
