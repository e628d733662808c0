"""Defines the error for input that cannot be used."""


class InputError(ValueError):
    """Reports data or options that cannot be used. Its message names the cause and the remedy."""
