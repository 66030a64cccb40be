"""Which of a user's columns hold the photo, the phrase or caption, and the box."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from .. import limits

# In order of preference, without case, spaces or punctuation.
IMAGE = (
    *("image", "imagepath", "imagefile", "imagename"),
    *("filename", "filepath", "file", "path", "photo", "picture", "img"),
)
CLASS = (
    *("label", "class", "category", "classname", "labelname", "categoryname", "classlabel"),
    *("objectclass", "objectname"),
)
PHRASE = (
    *("phrase", "phrases", "expression", "query", "sentence", "text"),
    *("caption", "description", *CLASS),
)
CAPTIONS = ("captions", "caption", "sentences", "sentence", "comment", "text", "description")
NUMBERED_CAPTION = re.compile(r"(caption|sentence)\d+")
BOX = {"box": "xyxy", "bbox": "xyxy", "boundingbox": "xyxy"} | {
    word + layout: layout for word in ("box", "bbox", "") for layout in ("xyxy", "xywh", "cxcywh")
}
SEVERAL_BOXES = ("boxes", "bboxes")
EXTENTS = (("w", "h"), ("width", "height"))  # beside w and h, width and height are the photo's
SIZES = [(f"{word}width", f"{word}height") for word in ("image", "img", "photo", "")]
ORIGINS = (("x", "y"), ("xmin", "ymin"), ("x0", "y0"), ("x1", "y1"), ("left", "top"))
CENTRES = (("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery"))
FOUR_COLUMNS = {
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("minx", "miny", "maxx", "maxy"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("0", "1", "2", "3"): "xyxy",  # box_0 to box_3
    **{(*centre, *extent): "cxcywh" for centre in CENTRES for extent in EXTENTS},
    **{(*origin, *extent): "xywh" for origin in ORIGINS for extent in EXTENTS},
}
TEXT = {"phrase": PHRASE, "caption": CAPTIONS}
EXPECTED = {"phrase": "image, phrase and box (or x0, y0, x1, y1)", "caption": "image and captions"}

Renamed = tuple[tuple[str, str], ...]  # our name for a column, and the file's


@dataclass(frozen=True)
class Columns:
    """The names, as the file spells them. `box` is one column or four, or none for captions."""

    image: str
    text: str
    split: str | None
    box: tuple[str, ...] = ()
    layout: str = "xyxy"
    no_target: str | None = None
    size: tuple[str, str] | None = None
    generated: str | None = None
    model_labelled: str | None = None
    crowd: str | None = None
    rotation: str | None = None
    more_captions: tuple[str, ...] = ()

    @property
    def has_several_boxes(self) -> bool:
        return plain(self.box[0]) in SEVERAL_BOXES

    @property
    def may_be_xywh(self) -> bool:
        """COCO and the Hub's `objects` use these names for xywh, and many others for xyxy."""
        return plain(self.box[0]) in ("bbox", "bboxes", "bbox0", "boundingbox")

    @property
    def has_classes(self) -> bool:
        return plain(self.text) in CLASS


@lru_cache(maxsize=64)
def find_columns(
    names: tuple[str, ...], unit: str = "phrase", chosen: tuple[str, ...] = ()
) -> Columns:
    """Raises a ValueError that says what is absent or doubled. `chosen` names come first."""
    if len(names) > limits.COLUMNS:
        raise ValueError(limits.TOO_WIDE)

    def find(*wanted: str) -> str | None:
        return find_column(chosen, wanted) or find_column(names, wanted)

    image, text = find(*IMAGE), find(*TEXT[unit])
    numbered = _numbered_captions(names) if unit == "caption" else []
    if numbered and find_column(chosen, CAPTIONS):
        numbered = [name for name in numbered if name in chosen]
    elif numbered:
        text = find(*CAPTIONS[:4]) or numbered.pop(0)  # beside these, a comment is no caption
    box, layout = (
        find_box(chosen if find_box(chosen)[0] else names) if unit == "phrase" else ((), "")
    )
    if not (image and text and (box or unit == "caption")):
        absent = "image" if not image else unit if not text else "box"
        raise ValueError(
            f"it has no {absent} column ({_show(names)}); it needs {EXPECTED[unit]}; "
            f"if it has another name, pass --columns {absent}=NAME"
        )
    if unit == "caption":
        return Columns(image, text, find("split"), more_captions=tuple(numbered))
    sizes = ((find(width), find(height)) for width, height in SIZES)
    size = next(((w, h) for w, h in sizes if w and h and w not in box), None)
    return Columns(
        image,
        text,
        find("split"),
        box,
        layout,
        no_target=find("notarget"),
        size=size,
        generated=find("generated"),
        model_labelled=find("modellabelled"),
        crowd=find("iscrowd"),
        rotation=find("rotation"),
    )


@lru_cache(maxsize=64)
def find_box(names: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The box's columns, if any, and the layout that their names imply."""
    if name := find_column(names, list(BOX)):
        return (name,), BOX[plain(name)]
    for sides, layout in FOUR_COLUMNS.items():
        found = tuple(find_column(names, [f"box{s}", f"bbox{s}", s]) or "" for s in sides)
        if all(found):
            return found, layout
    return ((name,), "xyxy") if (name := find_column(names, SEVERAL_BOXES)) else ((), "")


def find_column(names: tuple[str, ...], wanted: Sequence[str]) -> str | None:
    spellings = _spellings(names)
    for word in wanted:
        if len(found := spellings.get(word, [])) > 1:
            raise ValueError(f"two columns are called {word}; rename one")
        if found:
            return found[0]
    return None


@lru_cache(maxsize=64)
def rename(names: tuple[str, ...], renamed: Renamed) -> dict[str, str]:
    """The file's column for each name, once the user's names have replaced some."""
    chosen = {}
    for ours, theirs in renamed:
        if (name := theirs if theirs in names else find_column(names, [plain(theirs)])) is None:
            raise ValueError(f"it has no column {theirs!r}, which --columns names ({_show(names)})")
        chosen[ours] = name
    replaced = {*map(plain, chosen), *map(plain, chosen.values())}
    return {name: name for name in names if plain(name) not in replaced} | chosen


def likeness_to_header(names: Sequence[str], unit: str, renamed: Renamed = ()) -> float:
    """The share that a row names of the photo, the text and the box."""
    ours = {plain(theirs): name for name, theirs in renamed}
    words = tuple(dict.fromkeys(plain(ours.get(plain(name), name)) for name in names))
    found = [find_column(words, (*IMAGE, "imageid")), find_column(words, TEXT[unit])]
    if unit == "caption":
        return (bool(found[0]) + bool(found[1] or _numbered_captions(words))) / 2
    parts = [*found, find_box(words)[0]]
    return sum(map(bool, parts)) / len(parts)


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    name = re.sub(r"[(\[]\s*(px|pixels?)\s*[)\]]", "", name.lower())
    return re.sub(r"[\W_]", "", name).replace("centre", "center")


def _numbered_captions(names: Sequence[str]) -> list[str]:
    return [name for name in names if NUMBERED_CAPTION.fullmatch(plain(name))]


def _show(names: Sequence[str]) -> str:
    return f"its columns: {', '.join(name.strip()[:30] for name in names[:12]) or 'none'}"


@lru_cache(maxsize=64)
def _spellings(names: tuple[str, ...]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(plain(name), []).append(name)
    return spellings
