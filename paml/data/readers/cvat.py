"""CVAT's own XML: one file, with shapes on images, or on the frames of tracks."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from xml.etree.ElementTree import Element

from ...core.errors import PamlError
from ..boxes import bounding_box, corners, ellipse_corners, rotated
from ..catalogue import custom
from ..filetypes.numbers import parse_number
from ..filetypes.xml_trees import numbers_in, read_xml, root_tag, size_in
from ..layout import PHOTO_SUFFIXES, files_in
from ..photo_search import photo_folders
from ..source import Detection, Row, Source, rows_or_fault
from ..splits import normalise_split, sort_splits, split_in_name
from .candidate import Candidate, Reader

FRAME = re.compile(r"frame_(\d{6,9})")


class Cvat(Detection):
    def __init__(self, path: Path, root: Element) -> None:
        self.path, self.home, self.identity, self.root = path, path.parent, custom(path.name), root
        self.declared = [name.text or "" for name in root.iterfind("meta//labels/label/name")]
        self.entries = [entry for entry in root if entry.tag in ("image", "track")]
        self.subsets = sort_splits(set(map(_subset, self.entries)))
        self.subset = self.subsets[0] if len(self.subsets) == 1 else None
        if root.find("track") is not None and len(root.findall("meta//task")) > 1:
            raise PamlError(f"{path.name}: it has tracks of several tasks. Export it as images.")

    def splits(self) -> list[str]:
        if self.subset is None:
            return self.subsets
        split = split_in_name(self.subset) or split_in_name(self.path.name)
        return [split] if split else []

    def objects(self, split: str | None) -> Iterator[Row]:
        entries = [e for e in self.entries if not split or self.subset or _subset(e) == split]
        self.note_repeats((entry.get("name", ""), _place(entry)) for entry in entries)
        yield from self.join_pieces(self._shapes(entries))
        if tracks := [entry for entry in entries if entry.tag == "track"]:
            yield from self._empty_frames(tracks, split)

    def _shapes(self, entries: list[Element]) -> Iterator[Row]:
        frame_size = self.root.find("meta//original_size")
        for entry in entries:
            where = f"{self.path.name}, {_place(entry)}"
            for _ in entry.iterfind("tag"):
                self.ledger.count("tag", "left out, as it is on a whole photo", where)
            shapes = [shape for shape in entry if shape.tag not in ("tag", "attribute")]
            if entry.tag == "image" and not shapes:
                yield Row.empty_photo(entry.get("name", ""), where)
            sized = entry if entry.tag == "image" else frame_size
            for number, shape in enumerate(shapes, 1):
                yield from rows_or_fault(
                    f"{where}, shape {number}", self._shape, shape, entry, sized
                )

    def _shape(
        self, where: str, shape: Element, entry: Element, sized: Element | None
    ) -> Iterator[Row]:
        if shape.get("outside") == "1":  # the track has left the frame
            return
        if (box := _box(shape)) is None:
            outcome = "left out, as only boxes, polygons, ellipses and masks count"
            self.ledger.warn("shape", outcome, where)
            return
        if entry.tag == "image":
            photo, labelled = entry.attrib["name"], shape
        else:
            photo, labelled = _frame_name(int(shape.attrib["frame"])), entry
        group = labelled.get("group_id", "").strip().lstrip("0") or None
        yield Row(photo, labelled.attrib["label"], box, where, size_in(sized), group=group)

    def _empty_frames(self, tracks: list[Element], split: str | None) -> Iterator[Row]:
        """A video's file names only the frames that have a shape. The others are on disk."""
        frames, live = self._frames_on_disk(split), set()
        for track in tracks:
            shapes = [shape for shape in track if shape.get("frame", "").strip().isdecimal()]
            marks = sorted((int(s.attrib["frame"]), s.get("outside", "")) for s in shapes)
            for (start, outside), end in zip_longest(marks, [frame for frame, _ in marks[1:]]):
                if outside != "1":  # it lives until its next shape, even if none lies between
                    span = bisect_left(frames, start), bisect_left(frames, end or start + 1)
                    live.update(frames[slice(*span)])
        for frame in (frame for frame in frames if frame not in live):
            yield Row.empty_photo(_frame_name(frame), f"{self.path.name}, frame {frame}")

    def _frames_on_disk(self, split: str | None) -> list[int]:
        """Those that CVAT showed: a job may have only a part of its video, or every fifth frame."""

        def stated(name: str, default: int) -> int:
            number = re.search(r"\d+", self.root.findtext(f"meta//{name}", ""))
            return int(number[0]) if number else default

        step = stated("frame_filter", 1) or 1
        shown = range(stated("start_frame", 0), stated("stop_frame", 10**9) + 1, step)
        for folder in photo_folders(self, split, self.given_images):
            names = (FRAME.fullmatch(path.stem) for path in files_in(folder, PHOTO_SUFFIXES))
            if frames := sorted({int(name[1]) for name in names if name}):
                return [frame for frame in frames if frame in shown]
        return []


def _frame_name(frame: int) -> str:
    return f"frame_{frame:06d}"


def _place(entry: Element) -> str:
    return f"{entry.tag} {entry.get('id') or entry.get('name')}"


def _subset(entry: Element) -> str:
    return normalise_split(entry.get("subset") or "default")


def _box(shape: Element) -> list[float] | None:
    degrees = parse_number(shape.get("rotation") or 0)
    if shape.tag == "box":
        return rotated(numbers_in(shape, "xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "polygon":
        points = shape.attrib["points"].strip("; ").split(";")
        return bounding_box([float(value) for value in point.split(",")] for point in points)
    if shape.tag == "ellipse":
        return ellipse_corners(numbers_in(shape, "cx", "cy", "rx", "ry"), degrees)
    if shape.tag == "mask":
        return corners(numbers_in(shape, "left", "top", "width", "height"))
    return None


def recognise(candidate: Candidate) -> Source | None:
    if not candidate.is_file or root_tag(candidate.path) != "annotations":
        return None
    try:
        return Cvat(candidate.path, read_xml(candidate.path, candidate.encoding))
    except ValueError as error:
        raise PamlError(f"{candidate.path.name}: {error}. Mend the file.") from None


READER = Reader(recognise, suffixes=(".xml",))
