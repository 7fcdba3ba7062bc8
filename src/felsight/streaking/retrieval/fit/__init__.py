"""The compiled fit of one shot. Energies are in bins, times in radians of the laser, signals in electrons."""
