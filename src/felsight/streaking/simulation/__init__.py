"""This package simulates pulses and shots."""
