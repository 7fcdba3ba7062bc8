"""This package handles what is particular to the files of LCLS and European XFEL."""
