"""The most that an annotation file may hold. docs/data.md states each."""

from collections.abc import Iterable
from zipfile import ZipInfo

from ..core.errors import PamlError
from ..processing.phrases import MAX_CHARACTERS

COLUMNS = 5_000
WORKBOOK_CELLS = 10_000_000  # counting the empty ones up to each row's last
UNNAMED_CLASSES = 100_000  # in the `nc` of a data.yaml
PHRASE = MAX_CHARACTERS
PHOTO_NAME = 2_000  # characters
YAML = 1_000_000  # bytes
UNPACKED = 250_000_000  # bytes of annotations in one archive
UNPACKED_PER_PHOTO = 1_000_000  # bytes in one of Flickr30K Entities' files
QUOTED_CHARACTERS = 300  # of a cause that may quote the file

TOO_DEEP = "its values are nested too deeply"
TOO_WIDE = f"it has more than {COLUMNS:,} columns; remove those that are not needed"


def shorten(text: str) -> str:
    half = QUOTED_CHARACTERS // 2
    return text if len(text) <= QUOTED_CHARACTERS else f"{text[:half]}...{text[-half:]}"


def check_unpacked_size(name: str, members: Iterable[ZipInfo], advice: str) -> None:
    """A zip file can be far larger inside than it looks."""
    if (size := sum(member.file_size for member in members)) > UNPACKED:
        raise PamlError(
            f"{name}: it unpacks to {size / 1e6:,.0f} MB, and the limit is "
            f"{UNPACKED / 1e6:,.0f} MB. {advice}"
        )
