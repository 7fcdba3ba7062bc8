"""Each command's figure is drawn from its result alone.

`Result.plot` calls `draw(result, shot)` in the module that is named after the result's command.
"""
