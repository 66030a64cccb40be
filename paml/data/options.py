"""What the user can say about a corpus that its files do not."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import PamlError

LAYOUTS = ("xyxy", "xywh", "cxcywh")
FRACTION = "-fraction"
BOX_FORMATS = (*LAYOUTS, *(layout + FRACTION for layout in LAYOUTS))
STATED_SIZES = ("scale", "ignore")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a corpus.

    images: the photos' folder, where it is not beside the annotations.
    box_format: one of BOX_FORMATS. It applies to own data; published formats fix theirs.
    skip_bad_rows: leave out rows with a bad box or no phrase, instead of stopping.
    encoding: of text files that are not Unicode, such as cp1251.
    columns: what a table's columns hold: all in order, as in "image,x0,y0,x1,y1,phrase", or some
        by their names in the file, as in "phrase=what,image=scan".
    stated_size: one of STATED_SIZES, for annotations that state a size of another shape than the
        photo's: scale the boxes from that size, or ignore every stated size.
    """

    images: Path | None = None
    box_format: str | None = None
    skip_bad_rows: bool = False
    encoding: str | None = None
    columns: str | None = None
    stated_size: str | None = None

    def __post_init__(self) -> None:
        if self.box_format not in (None, *BOX_FORMATS):
            raise PamlError(
                f"{self.box_format!r} is not a box format. Choose from {', '.join(BOX_FORMATS)}."
            )
        if self.stated_size not in (None, *STATED_SIZES):
            raise PamlError(
                f"--stated-size is {self.stated_size!r}. Choose {' or '.join(STATED_SIZES)}."
            )
        if self.encoding is not None and not is_encoding(self.encoding):
            raise PamlError(
                f"{self.encoding!r} is not a text encoding. "
                "Give --encoding a name such as cp1251, gbk or shift_jis."
            )
        if self.columns is not None:
            ColumnNames.parse(self.columns)


@dataclass(frozen=True)
class ColumnNames:
    """`ReadOptions.columns`. in_order: a name for each column. renamed: ours, and the file's."""

    in_order: tuple[str, ...] = ()
    renamed: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "ColumnNames":
        items = [tuple(part.strip() for part in item.split("=", 1)) for item in text.split(",")]
        if all(len(item) == 1 for item in items) and sum(bool(item[0]) for item in items) > 1:
            return cls(in_order=tuple(item[0] or "_" for item in items))
        if all(len(item) == 2 and all(item) for item in items):
            return cls(renamed=tuple((ours, theirs) for ours, theirs in items))
        raise PamlError(
            f"--columns is {text!r}. Name every column in order, as in image,x0,y0,x1,y1,phrase, "
            "or some by their names in the file, as in phrase=what,image=scan."
        )


def is_encoding(name: str) -> bool:
    try:
        b"text".decode(name, "replace")
    except (LookupError, ValueError):
        return False
    return True


DEFAULTS = ReadOptions()
