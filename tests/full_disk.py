"""A disk with little room, for this process."""

import resource
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def full_disk(most_bytes):
    """No file can grow past this size."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with patch.object(sys, "dont_write_bytecode", True):  # a late import would cache half a module
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
