"""The error for a photo or phrase that cannot be used."""


class InputError(ValueError):
    """Bad input. The message is one line that names the input and the cause."""
