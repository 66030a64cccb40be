"""New rows from detection data. It boxes every instance of its classes, so an expression can be
long and still mean one thing, and a class that a photo lacks is a true negative.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from random import Random

from ...core.english import DEPTHS, SIDES, SPATIAL_WORDS, indefinite_article, plural, with_article
from ...core.progress import progress
from ...data.corpus import Corpus
from ..lexicon import everyday_names
from .clauses import Clause, clauses
from .contrasts import Meant, by_colour, misfits, negations
from .generation import Row, as_generated, new_row
from .scene import Thing, area
from .spatial import TEMPLATES, ordinals, places
from .templates import SYNONYMS, paraphrase, plural_phrase, synonym
from .vocabulary import COLOURS, DETERMINERS, PEOPLE, WORN, words_of

MIN_TARGET_AREA, MIN_LANDMARK_AREA = 0.008, 0.002  # of the photo's area
MIN_DISTRACTOR_SHARE = 0.12  # a namesake with less of the target's area is no distractor
LONE_OBJECT_RATE = 0.35  # how often a thing with no distractor is described
PARAPHRASE_RATE = 0.3  # how often a class is also asked for in other words
PLURAL_RATE = 0.7  # how often several of a class are asked for together
CONTRAST_SHARE = 0.25  # negations, and as many misfits, for each other expression

Descriptions = dict[tuple[str, tuple[int, ...]], list[str]]  # by photo and rounded box


def generate_from_classes(
    corpora: Sequence[Corpus], expressions: int, absent: int, seed: int, with_names: bool = False
) -> list[Corpus]:
    """Return the new rows of each detection corpus. The other corpora lend their descriptions.

    with_names: keep the rows of each class that a photo has several of.
    """
    descriptions: Descriptions = defaultdict(list)
    for corpus in (corpus for corpus in corpora if not corpus.classes):
        for row in (row for row in corpus.rows.to_list() if row["box"]):
            descriptions[_key(row)].append(row["phrase"])
    made = [
        _generate(c, descriptions, expressions, absent, seed, with_names)
        for c in corpora
        if c.classes
    ]
    return [corpus for corpus in made if len(corpus.rows)]


def _generate(
    corpus: Corpus,
    descriptions: Descriptions,
    expressions: int,
    absent: int,
    seed: int,
    with_names: bool,
) -> Corpus:
    photos: dict[str, list[Thing]] = defaultdict(list)
    for row in corpus.rows.to_list():
        (x0, y0, x1, y1), width, height = row["box"], row["width"], row["height"]
        photos[row["image"]].append(Thing(row, (x0 / width, y0 / height, x1 / width, y1 / height)))
    cooccurrences = _count_cooccurrences(photos.values())
    rows: list[Row] = []
    for things in progress(photos.values(), "Generating phrases", "photos"):
        # Seeded by the photo's own rows, so that it gets the same phrases whatever is held out.
        rng = Random(f"{seed} {things[0].row['source']}")
        if expressions:
            made = list(_describe(things, descriptions, rng))
            rows += rng.sample(made, min(expressions, len(made)))
            rows += [*_paraphrases(things, rng), *_plurals(things, rng)]
            for meant in _contrasts(things, corpus.classes, descriptions, rng):
                count = int(CONTRAST_SHARE * expressions + rng.random())
                for phrase, own in rng.sample(meant, min(count, len(meant))):
                    rows += [new_row(t.row, phrase) for t in own] or [_no_target(things, phrase)]
        counts = Counter(thing.name for thing in things if with_names)
        rows += [new_row(t.row, t.name) for t in things if counts[t.name] > 1]
        rows += _absent(things, corpus.classes, cooccurrences, absent, rng)
    return as_generated(corpus, rows)


def _describe(things: list[Thing], descriptions: Descriptions, rng: Random) -> Iterator[Row]:
    seen = [thing for thing in things if area(thing.box) > MIN_LANDMARK_AREA]
    for thing in (thing for thing in seen if area(thing.box) > MIN_TARGET_AREA):
        name, distractors = thing.row["phrase"], _distractors(thing, things)
        true = list(clauses(thing, distractors, [t for t in seen if t.row["phrase"] != name]))
        telling = [clause for clause in true if clause.singles_out]
        where = places(thing, distractors)
        wanted = bool(distractors) or rng.random() < LONE_OBJECT_RATE
        phrases = []
        if where and wanted:
            placed = _template(where, rng).replace("*", synonym(name.lower(), rng))
            phrases.append(f"{placed} {_say(true, rng)}" if true and rng.random() < 0.2 else placed)
        if telling and wanted:
            more = f" and {_say(true, rng)}" if true[1:] and rng.random() < 0.15 else ""
            subject = _definite(synonym(name.lower(), rng), rng)
            phrases.append(_possessive(f"{subject} {_say(telling, rng)}{more}", rng))
        real = descriptions.get(_key(thing.row), [])
        subjects = [text for text in real if _opens_with(name, text)]
        for subject in rng.sample(subjects, min(2, len(subjects))):
            sentence = _as_sentence(subject, rng)
            phrases.append(f"{sentence} {_say(true, rng)}" if true else sentence)
        yield from (new_row(thing.row, phrase) for phrase in phrases)


def _template(where: Sequence[str], rng: Random) -> str:
    return rng.choice(TEMPLATES[rng.choice(where)])


def _say(choices: Sequence[Clause], rng: Random) -> str:
    clause = rng.choice(choices)
    landmark = synonym(clause.landmark, rng)
    landmark = rng.choice([with_article(landmark), f"the {landmark}"])
    template = rng.choice(clause.templates).replace("*", landmark)
    is_predicate = not template.startswith(("with ", "that ", "of "))
    return rng.choice(["", "", "that is ", "which is "]) * is_predicate + template


def _possessive(phrase: str, rng: Random) -> str:
    """At times "the tie of the person" becomes "the person's tie"."""
    found = re.fullmatch(r"(?:the|an?) ([\w ]+?) of ((?:the|an?) \w+)", phrase)
    is_part = found and not SPATIAL_WORDS & {*words_of(phrase)} and " is" not in phrase
    return f"{found[2]}'s {found[1]}" if found and is_part and rng.random() < 0.4 else phrase


def _paraphrases(things: list[Thing], rng: Random) -> Iterator[Row]:
    for name in dict.fromkeys(thing.row["phrase"] for thing in things):
        plain = name.lower()
        if rng.random() < PARAPHRASE_RATE and (phrase := paraphrase(plain, rng)) != plain:
            yield from (new_row(t.row, phrase) for t in things if t.row["phrase"] == name)


def _plurals(things: list[Thing], rng: Random) -> Iterator[Row]:
    """Such as "two dogs", with a row for each."""
    for name in dict.fromkeys(thing.name for thing in things):
        kin = [thing for thing in things if thing.name == name]
        if kin[1:] and _prominent(kin) and plural(name) != name and rng.random() < PLURAL_RATE:
            phrase = plural_phrase(name, len(kin), rng)
            yield from (new_row(thing.row, phrase) for thing in kin)


def _contrasts(
    things: list[Thing], classes: Sequence[str], descriptions: Descriptions, rng: Random
) -> tuple[list[Meant], ...]:
    """Pools to draw from. One that is listed again is drawn from more often."""
    present = dict.fromkeys(thing.name for thing in things)
    absent = [name for name in map(str.lower, classes) if name not in present]
    said = {thing: descriptions.get(_key(thing.row), []) for thing in things}
    negated, unfit, coloured = list[Meant](), list[Meant](), list[Meant]()
    for name in present if absent else ():
        if kin := _prominent([thing for thing in things if thing.name == name]):
            others = [thing for thing in things if thing.name != name]
            negated += negations(kin, others, rng.choice(absent), rng)
            unfit += misfits(kin, others, rng.choice(absent), rng)
            coloured += by_colour(kin, said, rng)
    fitting = [each for each in coloured if each[1]]
    miscoloured, (counted, outermost) = [e for e in coloured if not e[1]], _in_rows(things, rng)
    return negated, unfit, outermost, *[counted] * 3, fitting, fitting, miscoloured


def _in_rows(things: list[Thing], rng: Random) -> tuple[list[Meant], list[Meant]]:
    """Ordinals and sides among three or more, where even a small thing can be counted out."""
    counted, outermost = list[Meant](), list[Meant]()
    for thing in (thing for thing in things if area(thing.box) > MIN_LANDMARK_AREA):
        distractors, name = _distractors(thing, things), synonym(thing.name, rng)
        if distractors[1:] or (distractors and rng.random() < 0.05):
            sides = [side for side in places(thing, distractors) if side in SIDES]
            for rows, own in (counted, ordinals(thing, distractors)), (outermost, sides):
                rows += [(_template([place], rng).replace("*", name), [thing]) for place in own]
    return counted, outermost


def _distractors(thing: Thing, things: list[Thing]) -> list[Thing]:
    kin = (other for other in things if other is not thing and other.name == thing.name)
    return [other for other in kin if area(other.box) > MIN_DISTRACTOR_SHARE * area(thing.box)]


def _prominent(kin: list[Thing]) -> list[Thing]:
    """Those of one class that someone would count, if any is large enough to speak of."""
    largest = max(area(thing.box) for thing in kin)
    seen = [thing for thing in kin if area(thing.box) > MIN_DISTRACTOR_SHARE * largest]
    return seen if largest > MIN_TARGET_AREA else []


def _absent(
    things: list[Thing],
    classes: Sequence[str],
    cooccurrences: dict[str, Counter[str]],
    count: int,
    rng: Random,
) -> Iterator[Row]:
    """Mostly the hard ones: those that look like a class in the photo, or often come with it."""
    present, names = sorted({thing.row["phrase"] for thing in things}), everyday_names()
    alike = {other for name in present if name in names for other in names[name].alike}
    weights = {
        name: 1
        + 8 * (name in alike)
        + 20 * max(cooccurrences[own][name] / cooccurrences[own][own] for own in present)
        for name in classes
        if name not in present
    }
    for _ in range(min(count, len(weights))):
        [name] = rng.choices(list(weights), list(weights.values()))
        del weights[name]
        phrase, chance = name.lower(), rng.random()
        if chance < 0.15:
            phrase = _template(["left", "right", "middle"], rng).replace("*", phrase)
        elif chance < 0.45:
            phrase = paraphrase(phrase, rng)
        yield _no_target(things, phrase)


def _no_target(things: list[Thing], phrase: str) -> Row:
    return {**new_row(things[0].row, phrase), "box": None}


def _count_cooccurrences(photos: Iterable[list[Thing]]) -> dict[str, Counter[str]]:
    """For each class, in how many photos it is seen with each."""
    cooccurrences: dict[str, Counter[str]] = defaultdict(Counter)
    for things in photos:
        for name in (present := {thing.row["phrase"] for thing in things}):
            cooccurrences[name].update(present)
    return cooccurrences


def _opens_with(name: str, description: str) -> bool:
    """Whether a description names its subject early: "tall man in blue", but not "blue shirt"."""
    nouns = {words_of(each)[-1] for each in (name, *SYNONYMS.get(name, ())) if words_of(each)}
    nouns |= PEOPLE if name == "person" else set()
    words = words_of(description)
    return len(words) <= 7 and not nouns.isdisjoint(words[:3])


def _as_sentence(description: str, rng: Random) -> str:
    """Put back the articles that people leave out: "man in red hat" to "a man in a red hat"."""
    words, written = words_of(description), []
    for place, word in enumerate(words):
        following = words[place + 1 : place + 4]
        is_worn = word in ("in", "with") and not WORN.isdisjoint(following)
        written.append(rng.choice([word, "wearing"]) if is_worn and place else word)
        if is_worn and following[0] in COLOURS | WORN and not following[-1].endswith("s"):
            written.append(rng.choice(["a", "the"]))
        elif word in ("in", "on", "at") and following[:1] and following[0] in SIDES | DEPTHS:
            written.append("the")
    text = " ".join(written)
    return text if words[0] in DETERMINERS else _definite(text, rng)


def _definite(words: str, rng: Random) -> str:
    return rng.choice([f"the {words}", f"{indefinite_article(words)} {words}"])


def _key(row: Row) -> tuple[str, tuple[int, ...]]:
    return row["image"], tuple(round(value) for value in row["box"])
