"""This package fits one shot. Energies are in bins, times in the laser's radians, signals in electrons."""
