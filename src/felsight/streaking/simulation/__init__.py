"""Simulated pulses and shots."""
