"""Labels for the calibration: boxes say which things a photo has, and captions what people see."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from modeling_paml.detector import Tokens
from modeling_paml.oscar_instances import DETAIL, FAMILIAR, Queries

from ..core.english import plural
from ..core.errors import PamlError
from ..data import Corpus
from .calibration import AttributeFit, ThingFit
from .hallucination import classes_by_photo
from .lexicon import Words
from .metrics import tidy

BOX_THRESHOLD = -1.15  # a chance of five in eight
MENTION_THRESHOLD = -2.6  # a chance of one in six, since captions leave out most of what is there

Detect = Callable[[list[str]], Iterable[Tokens]]  # from photos' paths


def fit_to_boxes(queries: Queries, words: Words, corpus: Corpus, detect: Detect) -> None:
    present = classes_by_photo(corpus)
    signs = defaultdict(set)  # the classes that show each thing
    for name in set().union(*present.values()):
        places = (place for place, own in words.places.items() if name in own)
        for noun in {words.classes.get(name, name), *places} & words.numbers.keys():
            signs[words.numbers[noun]].add(name)
    if not signs:
        raise PamlError(f"{corpus.name}: --boxes takes detection data with the lexicon's nouns")
    # A fit to COCO's few dogs finds fewer of them than the detector does by itself.
    if not (things := [thing for thing in signs if queries.kinds[thing] != FAMILIAR]):
        return
    fit = ThingFit(queries, things, BOX_THRESHOLD)
    for photo, names in zip(detect([*present]), present.values(), strict=True):
        fit.add(photo, {thing for thing, own in signs.items() if own & names})
    fit.apply()


def fit_to_captions(queries: Queries, words: Words, corpus: Corpus, detect: Detect) -> None:
    """Details, such as places and clothes, and the attributes that are to be learnt."""
    captions = {path: "\n".join(map(tidy, own)) for path, own in corpus.texts_by_photo().items()}
    details = {n: _mention(noun) for noun, n in words.numbers.items() if queries.kinds[n] == DETAIL}
    attributes = [_mention(each.entry.words[0]) for each in words.attributes]
    things = ThingFit(queries, details, MENTION_THRESHOLD)
    groups = [AttributeFit(queries, *words.members(group)) for group in words.learnt_groups]
    for photo, own in zip(detect([*captions]), captions.values(), strict=True):
        things.add(photo, {number for number, word in details.items() if word.search(own)})
        counts = [len(word.findall(own)) for word in attributes]
        for group in groups:
            group.add(photo, counts)
    things.apply()
    for group in groups:
        group.apply()


def _mention(name: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{re.escape(name)}|{re.escape(plural(name))})\b")
