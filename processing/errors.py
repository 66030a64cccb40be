"""The error for whatever the user can mend. It lives here since the processor travels alone."""


class PamlError(ValueError):
    """Bad input. The message is one line that says where, what, and how to go on."""
