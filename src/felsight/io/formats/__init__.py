"""This package reads the file formats that every facility uses: HDF5, NumPy, TIFF, EDF and CBF."""
