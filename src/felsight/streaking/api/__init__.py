"""The function behind each command. Only here does this instrument meet files and workers."""
