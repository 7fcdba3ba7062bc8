"""These are the commands' functions. Only here does this instrument meet files and workers."""
