"""What is particular to the files of LCLS and European XFEL."""
