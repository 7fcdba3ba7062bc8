"""Every option is declared here once, with its type, default, limits and help.

The Python signatures, their docstrings and the command line are all built from these declarations. The
package imports nothing heavy, so that --help and a mistyped flag are answered at once.
"""
