"""The published corpora: their names, their terms and the sizes of their whole splits."""

from collections.abc import Mapping
from dataclasses import dataclass, field

CUSTOM = "custom"

FLICKR_TERMS = "Flickr30K is offered for non-commercial research and education only."
COCO_TERMS = "COCO's photos belong to their photographers and are subject to Flickr's terms of use."


@dataclass(frozen=True)
class Identity:
    """Which corpus a source holds. `phrases` counts each whole split, where that is published."""

    key: str
    name: str
    terms: str | None = None
    phrases: Mapping[str, int] = field(default_factory=dict)


FLICKR30K = Identity(
    "flickr30k",
    "Flickr30K Entities",
    FLICKR_TERMS,
    {"train": 427_226, "val": 14_433, "test": 14_481},
)
REFERIT = Identity("referit", "ReferIt", None, {"train": 54_127, "val": 5_842, "test": 60_103})
REFCOCO = Identity(
    "refcoco",
    "RefCOCO",
    COCO_TERMS,
    {"train": 120_624, "val": 10_834, "testA": 5_657, "testB": 5_095},
)
REFCOCO_PLUS = Identity(
    "refcoco+",
    "RefCOCO+",
    COCO_TERMS,
    {"train": 120_191, "val": 10_758, "testA": 5_726, "testB": 4_889},
)
REFCOCOG = Identity("refcocog", "RefCOCOg", COCO_TERMS)
REFCOCOG_UMD = Identity("refcocog-umd", "RefCOCOg", COCO_TERMS, {"val": 4_896})


def custom(name: str, terms: str | None = None) -> Identity:
    return Identity(CUSTOM, name, terms)
