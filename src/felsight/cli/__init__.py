"""The command line is built from `felsight.options`, and imports a function only to run it."""
