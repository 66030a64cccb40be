"""Find the file that annotations mean by a name, which a labelling tool may have changed."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ..core.errors import PamlError
from .layout import entries, files_in, photo_suffix
from .source import Detection, Source
from .splits import normalise_split, split_of_folder

PLAIN_FOLDERS = ("", "images", "photos")
TOOLS_FOLDERS = ("JPEGImages", "Images", "img", "imgs", "data")
LOCAL_FILE = re.compile(r".*/data/local-files/\?d=|[a-z][a-z\d]+://[^/]*/(?=([^?]*))")
UPLOAD_PREFIX = re.compile(r"(?!(19|20)\d{6})[0-9a-f]{8}(-|__)")  # Label Studio's, and no date
MAX_PATH_DEPTH = 6  # folders of a moved photo's old path that are tried


def photo_folders(source: Source, split: str | None, images: Path | None) -> list[Path]:
    """The folders to look in, best first."""
    if images is not None and not Path(images).is_dir():
        raise PamlError(f"{images}: no such folder. Pass the photos' folder as --images.")
    home, usual = Path(images or source.home), source.identity.photo_folders
    names = PLAIN_FOLDERS if source.is_own_data else PLAIN_FOLDERS + TOOLS_FOLDERS
    # Own data's paths are relative to its file: a 1.jpg further off is another photo.
    looks_around = images is None and not source.is_own_data

    def subsets(root: Path) -> list[Path]:
        found = [each for name in names for each in _subsets(root / name, source, split)]
        return [subset / name for subset in found for name in names]

    plain = [home / name for name in names]
    folders = plain + subsets(home) if source.is_own_data else subsets(home) + plain
    if looks_around:
        folders += subsets(home.parent)
        folders += [root / name for root in (home, *home.parents[:2]) for name in usual]
        is_inner = home.name.lower() in ("annotations", "labels")
        folders += [home.parent / name for name in names if name or is_inner]
    elif images is not None:
        folders += [home / name for name in usual]
    return list(dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir()))


def _subsets(folder: Path, source: Source, split: str | None) -> list[Path]:
    """The folders in one that hold a split's photos, as images/Train/ does."""
    wanted = {normalise_split(name) for name in (split, source.subset) if name}
    inside = entries(folder, only_folders=True) if wanted else []
    return [
        path for path in inside if {normalise_split(path.name), split_of_folder(path.name)} & wanted
    ]


class PhotoSearch:
    """A name is tried as written, and then in each looser form that no other name shares."""

    def __init__(
        self, source: Source, names: Sequence[str], split: str | None, images: Path | None
    ) -> None:
        self.source, self.names = source, names
        self.may_have_moved = images is not None or not source.is_own_data
        self.folders = photo_folders(source, split, images)
        self.listings: dict[str, dict[str, list[str]]] = {}
        self.doubts: dict[str, str] = {}  # why a photo that may be there was not taken
        self.home = home = Path(images or source.home).resolve()
        # Beside val/1.jpg, the name 1.jpg means another photo, even in a file called val.json.
        inner = {name.replace("\\", "/").partition("/")[0] for name in names}
        if any(folder.parent == home and folder.name in inner for folder in self.folders):
            self.folders = list(dict.fromkeys([home, *self.folders]))
        self.as_written = set(map(self._from_home, names))
        # An export that holds its photos does not borrow the missing ones from next door.
        if isinstance(source, Detection) and images is None:
            linked = {(home / name).resolve() for name in PLAIN_FOLDERS + TOOLS_FOLDERS}
            self._keep_to([f for f in self.folders if any(map(f.is_relative_to, linked))])
        if source.is_model_labelled and any(map(os.path.isfile, self.as_written)):
            self.folders = [home]  # from which `paml label` gives each photo's whole path

    def find(self, name: str) -> str:
        """The photo's path, or "" if it is not found."""
        others = (self._find(other, name) for other in self.source.other_names(name))
        return self._find(name) or next(filter(None, others), "")

    def _keep_to(self, folders: list[Path]) -> None:
        around, self.folders = self.folders, folders
        if not any(map(self._find, filter(None, self.names))):
            self.folders = around

    def _from_home(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.home, name.replace("\\", "/")))

    def _is_anothers(self, path: str, name: str) -> bool:
        return path in self.as_written and path != self._from_home(name)

    def _find(self, name: str, stands_for: str | None = None) -> str:
        portable = name.replace("\\", "/")
        spellings = [name, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))]
        for spelling in dict.fromkeys(spellings):
            for path in filter(os.path.isfile, self._paths(spelling)):
                if stands_for or not self._is_anothers(path, spelling):
                    return path
        own = set(map(_key, self._looser(stands_for or name)))
        for spelling in self._looser(name):
            for path in self._paths(spelling):
                found = [path] if os.path.isfile(path) else self._alike(path)
                is_shared = self._uses[_key(spelling)] > (_key(spelling) in own)
                is_shared |= spelling == name and not stands_for and self._is_anothers(path, name)
                if len(found) == 1 and not is_shared:
                    return found[0]
                if found:
                    cause = "another name means it too" if is_shared else f"so could {found[1]}"
                    self.doubts[stands_for or name] = f"it could be {found[0]}, but {cause}"
                    return ""
        return ""

    def _paths(self, name: str) -> Iterator[str]:
        return (os.path.normpath(os.path.join(folder, name)) for folder in self.folders)

    def _looser(self, name: str) -> list[str]:
        """Without a URL's dress, an upload's prefix and, if it may have moved, its folders."""
        path = name = name.replace("\\", "/")
        if url := LOCAL_FILE.match(name):
            path = url[1] or name[url.end() :]
        spellings = []
        for each in dict.fromkeys([path, unquote(path)]):
            *folders, file = each.split("/")
            prefix = UPLOAD_PREFIX.match(file)
            has_moved = self.may_have_moved or url or name.startswith("/data/upload/")
            starts = (
                range(max(1, len(folders) - MAX_PATH_DEPTH), len(folders) + 1) if has_moved else ()
            )
            for ending in [file, file[prefix.end() :]] if prefix else [file]:
                spellings += ["/".join([*folders[start:], ending]) for start in (0, *starts)]
        return list(dict.fromkeys(spellings))

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(key for name in self.names for key in set(map(_key, self._looser(name))))

    def _alike(self, path: str) -> list[str]:
        """The photos whose names differ from this in case, in punctuation or by having a suffix."""
        folder, name = os.path.split(path)
        if folder not in self.listings:
            listing = self.listings[folder] = defaultdict(list)
            for photo in filter(photo_suffix, map(str, files_in(Path(folder)))):
                file = os.path.basename(photo)
                for key in {_uploaded(file), _key(file), _key(os.path.splitext(file)[0])}:
                    listing[key].append(photo)
        return self.listings[folder].get(_key(name), [])


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _uploaded(name: str) -> str:
    """A file's name once Label Studio has stored it."""
    return re.sub(r"[^-\w.]", "", _key(name).replace(" ", "_"))
