"""Text files that name a class on each line, such as classes.txt and obj.names."""

import re
from pathlib import Path

from ...core.errors import PamlError
from ..filetypes.text import TextFile, ascii_head
from ..layout import PHOTO_SUFFIXES, files_in

NAME_LISTS = ("classes.txt", "_darknet.labels", "labels.txt", "labelmap.txt", "names.txt")
PHOTO_NAME = re.compile(rf"[^\s,;*]({'|'.join(map(re.escape, PHOTO_SUFFIXES))})\b".encode())
ONLY_NUMBERS = "with classes that are only numbers; name them in classes.txt, one a line"


def name_list_in(folder: Path, encoding: str | None, preferred: str = "") -> Path | None:
    paths = [*files_in(folder, [".names"]), *(folder / name for name in NAME_LISTS)]
    lists = list(filter(is_name_list, paths))
    if not lists:
        return None
    first, *others = [path for path in lists if path.name == preferred] or lists
    for other in others:
        if listed_names(first, encoding) != listed_names(other, encoding):
            raise PamlError(
                f"{folder}: {first.name} and {other.name} list different classes. Name one."
            )
    return first


def is_name_list(path: Path) -> bool:
    """A table of annotations may be called labels.txt too, but it names photos."""
    is_certain = path.suffix == ".names" or path.name == NAME_LISTS[0]
    return path.is_file() and (is_certain or not names_photos(path))


def names_photos(path: Path) -> bool:
    lines = list(filter(bytes.strip, ascii_head(path).lower().splitlines()))
    return 2 * sum(bool(PHOTO_NAME.search(line)) for line in lines) >= max(1, len(lines))


def listed_names(path: Path, encoding: str | None) -> dict[int, str]:
    """A line's place is its class's number, so an empty line is a class with no name.

    A number at the start of every line is left off, unless the names need it: 0 stars, 1 star.
    """
    text = TextFile(path, encoding).read().rstrip("\x1a").rstrip()
    lines = [line.strip("\ufeff").strip() for line in text.split("\n")]
    filled = filter(None, lines)
    numbered = [re.fullmatch(rf"{n}[:\s,]\s*(.+)", line) for n, line in enumerate(filled)]
    names = [each[1] for each in numbered if each]
    are_apart = len({name.casefold().removesuffix("s") for name in names}) == len(numbered)
    return dict(enumerate(names if are_apart else lines))
