"""Flickr30K Entities: captions with marked phrases, and an XML file of boxes for each photo."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from .. import limits
from ..boxes import as_members, merge
from ..catalogue import FLICKR30K, FLICKR30K_CAPTIONS
from ..filetypes.text import TextFile
from ..limits import check_unpacked_size
from ..source import Row, Source, reading
from .candidate import BOTH_UNITS, Candidate, Reader

SPLITS = ("train", "val", "test")
SUFFIXES = (".txt", ".xml")
MARKED_PHRASE = re.compile(r"\[/EN#(\d++)[^\s\[]*+ ((?:(?!\[/EN#)[^\]])*+)\]")
SIDES = ("xmin", "ymin", "xmax", "ymax")

Files = dict[str, Callable[[], bytes]]  # by folder and name, as in Sentences/1.txt


class Flickr(Source):
    identity = FLICKR30K

    def __init__(self, annotations: Path, home: Path, encoding: str | None) -> None:
        """annotations: the zip file or folder that holds Sentences/ and Annotations/."""
        self.annotations, self.home, self.encoding = annotations, home, encoding
        self.files = tuple(home / f"{split}.txt" for split in self.splits())

    def splits(self) -> list[str]:
        return [split for split in SPLITS if (self.home / f"{split}.txt").is_file()]

    def rows(self, split: str | None) -> Iterator[Row]:
        with self._files() as files:
            for photo in self._photos(split, files):
                sentences, xml = f"Sentences/{photo}.txt", f"Annotations/{photo}.xml"
                if absent := [name for name in (sentences, xml) if name not in files]:
                    where = f"{split}.txt, photo {photo}" if split else sentences
                    yield Row.bad(where, f"there is no {absent[0]}")
                    continue
                with reading(xml):
                    size, boxes = _entities(files[xml]())
                with reading(sentences):
                    captions = files[sentences]().decode().splitlines()
                if not captions:
                    yield Row.bad(sentences, "it has no captions")
                for number, caption in enumerate(captions, 1):
                    where = f"{sentences}, line {number}"
                    plain = MARKED_PHRASE.sub(r"\2", caption)
                    for entity, phrase in MARKED_PHRASE.findall(caption):
                        if entity in boxes:
                            row = Row(f"{photo}.jpg", phrase, merge(boxes[entity]), where, size)
                            yield row._replace(caption=plain, members=as_members(boxes[entity]))
                        else:
                            self.ledger.count("phrase", "left out, with no box", where)

    def _photos(self, split: str | None, files: Files) -> list[str]:
        if not split:
            return _all_photos(files)
        listed = {each: self._listed(each) for each in self.splits()}
        for photo in sorted(set(_all_photos(files)).difference(*listed.values())):
            self.ledger.count("annotated photo", "left out, in no split's list", photo)
        return listed[split]

    def _listed(self, split: str) -> list[str]:
        with TextFile(self.home / f"{split}.txt", self.encoding).open() as file:
            names = file.read().split()
        return list(dict.fromkeys(name.removesuffix(".jpg") for name in names))

    @contextmanager
    def _files(self) -> Iterator[Files]:
        if self.annotations.is_dir():
            folders = (self.annotations / name for name in ("Sentences", "Annotations"))
            paths = [path for folder in folders for path in folder.glob("*")]
            self.files += tuple(paths)
            yield {f"{path.parent.name}/{path.name}": path.read_bytes for path in paths}
            return
        with zipfile.ZipFile(self.annotations) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(SUFFIXES)]
            check_unpacked_size(self.annotations.name, members, "Unzip it, and name the folder.")
            yield {
                "/".join(each.filename.split("/")[-2:]): partial(_unpack, archive, each)
                for each in members
            }


class FlickrCaptions(Flickr):
    """The captions alone, without their markup."""

    identity = FLICKR30K_CAPTIONS
    unit = "caption"

    def rows(self, split: str | None) -> Iterator[Row]:
        with self._files() as files:
            for photo in self._photos(split, files):
                if (sentences := f"Sentences/{photo}.txt") not in files:
                    where = f"{split}.txt, photo {photo}"
                    yield Row.bad(where, f"there is no {sentences}")
                    continue
                with reading(sentences):
                    captions = files[sentences]().decode().rstrip().splitlines() or [""]
                for number, caption in enumerate(captions, 1):
                    plain = MARKED_PHRASE.sub(r"\2", caption)
                    yield Row(f"{photo}.jpg", plain, None, f"{sentences}, line {number}")


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > limits.UNPACKED_PER_PHOTO:
        raise ValueError(f"it unpacks to more than {limits.UNPACKED_PER_PHOTO:,} bytes")
    try:
        with archive.open(member) as file:
            return file.read(limits.UNPACKED_PER_PHOTO)  # the stated size may be false
    except OSError as error:  # as a damaged offset gives
        raise zipfile.BadZipFile(error) from None


def _all_photos(files: Files) -> list[str]:
    return sorted(
        found[1] for name in files if (found := re.fullmatch(r"Sentences/(\w+)\.txt", name))
    )


def _entities(xml: bytes) -> tuple[tuple[float, float], dict[str, list[list[float]]]]:
    """The annotated photo's size, and the boxes of each entity that has any."""
    root = ElementTree.fromstring(xml)
    size = float(root.findtext("size/width", "")), float(root.findtext("size/height", ""))
    boxes = defaultdict(list)
    for thing in root.iter("object"):
        if (sides := thing.find("bndbox")) is not None:
            box = [float(sides.findtext(side, "")) for side in SIDES]
            for name in thing.iter("name"):
                boxes[(name.text or "").strip()].append(box)
    return size, dict(boxes)


def _find_annotations(candidate: Candidate) -> Path | None:
    """The zip file or folder that holds Sentences/."""
    path = candidate.path
    if not candidate.is_folder:
        return path if any("Sentences/" in name for name in candidate.archived) else None
    for place in (path, path / "annotations"):
        if (place / "Sentences").is_dir():
            return place
    archives = map(candidate.with_path, filter(zipfile.is_zipfile, sorted(path.glob("*.zip"))))
    return next(filter(None, map(_find_annotations, archives)), None)


def recognise(candidate: Candidate) -> Source | None:
    if not (annotations := _find_annotations(candidate)):
        return None
    home = candidate.path if candidate.is_folder else candidate.path.parent
    source = FlickrCaptions if candidate.unit == "caption" else Flickr
    return source(annotations, home, candidate.encoding)


READER = Reader(recognise, BOTH_UNITS)
