"""The failures that a user can put right."""


class InputError(Exception):
    """Bad input or usage. The message says what to do, and the command exits with status 2."""
