"""This package draws each command's figure, drawn from its result alone.

`Result.plot` calls `draw(result, shot)` in the module that is named after the result's command.
"""
