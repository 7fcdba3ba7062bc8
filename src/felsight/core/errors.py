"""The one error that users are meant to see."""


class InputError(ValueError):
    """Input that cannot give a right answer. The message says what was found, and what to do."""
