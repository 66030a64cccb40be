"""Zip files, which can be far larger inside than they look."""

from collections.abc import Iterable
from zipfile import ZipInfo

from ...core.errors import PamlError
from .. import limits


def check_unpacked_size(name: str, members: Iterable[ZipInfo], advice: str) -> None:
    if (size := sum(member.file_size for member in members)) > limits.UNPACKED:
        raise PamlError(
            f"{name}: it unpacks to {size / 1e6:,.0f} MB, and the limit is "
            f"{limits.UNPACKED / 1e6:,.0f} MB. {advice}"
        )
