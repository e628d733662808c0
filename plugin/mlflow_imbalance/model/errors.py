"""The error for input that cannot be used."""


class InputError(ValueError):
    """The data or options cannot be used. The message names the cause and the way out."""
