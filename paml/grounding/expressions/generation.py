"""New rows from a corpus's own boxes: referring expressions, and phrases for absent objects."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from random import Random
from typing import Any

from ...core.english import singular
from ...core.progress import progress
from ...data.corpus import Corpus, Findings
from ...data.schema import from_rows
from .relations import by_belongings, by_clothes, by_neighbour
from .scene import Scene, Thing
from .spatial import TEMPLATES, places
from .vocabulary import (
    ALSO_CALLED,
    DETERMINERS,
    NOUNS,
    PARTS,
    SAME_KIND,
    SCENERY,
    WORN,
    parse,
    words_of,
)

Row = Mapping[str, Any]

EXTRAS = ("caption", "members")
MAX_CAPTION_WORDS = 11
# A thing with no distractor teaches less, so it gets each sort of expression only this often.
LONE_OBJECT_RATE = {"place": 0.08, "relation": 0.25, "caption": 0.6}
PRONOUN_RATE = 0.2  # how often "the left one" is used, where it would be understood


def generate(corpus: Corpus, expressions: int, absent: int, seed: int = 0) -> Corpus:
    """Return only the new rows: for each photo, up to so many of each sort."""
    by_photo: dict[str, list[Row]] = defaultdict(list)
    for row in corpus.rows.to_list():
        by_photo[row["image"]].append(row)
    scenes, rng = list(map(Scene, by_photo.values())), Random(seed)
    rows = []
    for scene in progress(scenes, "Generating phrases", "photos") if expressions else []:
        made = _unambiguous(list(_describe(scene, rng)), scene)
        rows += rng.sample(made, min(expressions, len(made)))
    phrases = [row["phrase"] for scene in scenes for row in scene.rows if row["box"]]
    phrases += [row["phrase"] for row in rows]
    for scene in scenes if absent and phrases else []:
        rows += _absent(scene, phrases, absent, rng)
    return as_generated(corpus, rows)


def as_generated(corpus: Corpus, rows: list[Row]) -> Corpus:
    return replace(
        corpus,
        columns=from_rows(rows),
        name=f"phrases generated from {corpus.name}",
        annotated=len(rows),
        published=None,
        findings=Findings(),
        classes=(),
    )


def _describe(scene: Scene, rng: Random) -> Iterator[Row]:
    for thing in (thing for thing in scene.things if thing.is_object):
        is_alone = not scene.distractors(thing)
        for sort in ("place", "place", "relation", "relation"):
            if is_alone and rng.random() > LONE_OBJECT_RATE[sort]:
                continue
            noun, called = _choose_noun(thing, rng)
            distractors = scene.distractors(thing, noun)
            if sort == "place":
                found = places(thing, distractors)
                templates = list(TEMPLATES[place := rng.choice(found)]) if found else []
                needs_no_noun = distractors == scene.distractors(thing) and scene.is_about(thing)
                if templates and distractors and needs_no_noun and rng.random() < PRONOUN_RATE:
                    called = "one"
                    templates += [place] * 3 if place in ("left", "right", "middle") else []
            else:
                templates = by_neighbour(thing, distractors, scene)
                for describe in (by_clothes, by_belongings) if thing.is_person else ():
                    templates += describe(thing, distractors, scene)
            if templates:
                yield new_row(thing.row, rng.choice(templates).replace("*", called))
        subjects = list(_caption_subjects(thing, scene))
        count = 2 if not is_alone else rng.random() < LONE_OBJECT_RATE["caption"]
        for subject in rng.sample(subjects, min(count, len(subjects))):
            yield new_row(thing.row, subject)
        snippets = [] if is_alone else list(dict.fromkeys(_caption_snippets(thing, scene)))
        for snippet in rng.sample(snippets, min(2, len(snippets))):
            yield new_row(thing.row, snippet)


def _choose_noun(thing: Thing, rng: Random) -> tuple[str, str]:
    """Return a head noun, and the words to use for it."""
    name, chance = rng.choice(thing.names), rng.random()
    if thing.is_person and (chance < 0.2 or name.noun in ("one", "other", "another", "someone")):
        return "person", "person"
    if chance < 0.45 and name.noun in ALSO_CALLED:
        return name.noun, rng.choice(ALSO_CALLED[name.noun])
    return name.noun, name.core if chance > 0.85 else name.noun


def _caption_subjects(thing: Thing, scene: Scene) -> Iterator[str]:
    """A caption that opens with the thing describes it: "a man in a hat holding a dog"."""
    for row in scene.rows:
        if row["box"] != thing.row["box"] or not (row["caption"] or "").startswith(row["phrase"]):
            continue
        words, subject = words_of(row["caption"]), words_of(row["phrase"])
        if "and" in words[len(subject) :][:1]:
            continue
        ends = [len(words)]
        for other in scene.rows:
            if other["caption"] == row["caption"]:
                before, phrase, _ = row["caption"].partition(other["phrase"])
                ends.append(len(words_of(before + phrase)))
        end = max((end for end in ends if end <= MAX_CAPTION_WORDS), default=0)
        if end > len(subject) + 1 and not {"are", "while"} & set(words[:end]):
            yield " ".join(word for word in words[:end] if word != "is")


def _caption_snippets(thing: Thing, scene: Scene) -> Iterator[str]:
    """The thing with the next few words of any caption, as people type it: "man holding cup"."""
    for row in scene.rows:
        if row["box"] != thing.row["box"] or not row["caption"]:
            continue
        rest = row["caption"].partition(row["phrase"])[2]
        words = words_of(rest)
        words = words[1:] if words[:1] == ["is"] else words
        if not words or not (words[0] in ("in", "with", "on") or words[0].endswith("ing")):
            continue
        others = (other["phrase"] for other in scene.rows if other["caption"] == row["caption"])
        ends = [rest.index(phrase) + len(phrase) for phrase in others if phrase in rest]
        tail = words_of(rest[: min(ends)]) if ends else words[:1] * words[0].endswith("ing")
        kept = [word for word in tail if word not in DETERMINERS and word != "is"]
        name = parse(row["phrase"])
        if 0 < len(kept) <= 4 and not {"and", name.noun} & set(kept):
            yield " ".join([name.core, *kept])


def _unambiguous(made: list[Row], scene: Scene) -> list[Row]:
    """Keep a phrase once, and only if it means one box and is not in the photo's own rows."""
    boxes = defaultdict(set)
    for row in made:
        boxes[row["phrase"]].add(tuple(row["box"]))
    taken = {" ".join(words_of(row["phrase"])) for row in scene.rows}
    kept = {row["phrase"]: row for row in made if len(boxes[row["phrase"]]) == 1}
    return [row for phrase, row in kept.items() if phrase not in taken]


def _absent(scene: Scene, phrases: list[str], count: int, rng: Random) -> list[Row]:
    """Other photos' phrases, for a kind that nobody mentions here and that would be noticed."""
    text = " ".join(f"{row['phrase']} {row['caption'] or ''}" for row in scene.rows)
    nouns = (singular(word, NOUNS) for word in words_of(text))
    mentioned = {SAME_KIND.get(noun, noun) for noun in nouns}
    unsure = SCENERY | PARTS | (WORN if "person" in mentioned else frozenset())
    found: dict[str, Row] = {}
    for phrase in rng.choices(phrases, k=30 * count):
        name = parse(phrase)
        if name.kind not in mentioned and not {name.noun, name.kind} & unsure:
            found[phrase] = {**new_row(scene.rows[0], phrase), "box": None}
            if len(found) == count:
                break
    return list(found.values())


def new_row(row: Row, phrase: str) -> Row:
    source = f"generated from {row['source']}"
    return {**row, "phrase": phrase, "source": source, "generated": True} | dict.fromkeys(EXTRAS)
