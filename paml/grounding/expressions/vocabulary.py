"""Kinds of noun, and a phrase's head noun."""

import re
from functools import lru_cache
from typing import NamedTuple

from ...core import english
from ...core.english import SELECTORS, singular, word_set

MALE = word_set("man guy boy male gentleman father dad groom businessman fisherman policeman")
FEMALE = word_set("woman lady girl female mother mom bride waitress")
PEOPLE = (MALE | FEMALE) | word_set(
    """person child kid baby toddler infant teenager teen youth adult worker player rider biker
    cyclist bicyclist motorcyclist skier snowboarder surfer skateboarder skater swimmer runner hiker
    climber dancer singer musician guitarist drummer performer artist chef cook vendor customer
    student teacher doctor nurse officer soldier firefighter athlete batter catcher pitcher goalie
    referee umpire driver pedestrian spectator tourist friend someone individual cowboy racer
    photographer onlooker opponent teammate gymnast wrestler boxer people crowd group couple
    family team audience other another one"""
)
TOPS = word_set(
    "shirt t-shirt tshirt top jacket coat sweater sweatshirt hoodie dress suit vest jersey uniform"
)
WORN = TOPS | word_set(
    """hat cap helmet beanie pants jeans shorts skirt glasses sunglasses goggles scarf tie apron
    backpack shoe boot sneaker sandal glove outfit clothes clothing costume robe blouse bikini
    swimsuit wetsuit trunks gear attire bandanna headband necklace sock belt mask"""
)
PARTS = word_set(
    "hair head face hand arm leg foot mouth eye nose ear finger back shoulder beard knee lap tongue"
)
SCENERY = word_set(
    """street road sidewalk ground floor wall sky grass field water background building city area
    room tree park path air side front edge window light something object thing dirt scene"""
)
COLOURS = english.COLOURS | {"striped", "plaid"}
SAME_KIND = {
    **dict.fromkeys(PEOPLE, "person"),
    **dict.fromkeys(TOPS, "top"),
    **dict.fromkeys(word_set("hat cap beanie helmet"), "hat"),
    **dict.fromkeys(word_set("dog puppy retriever poodle terrier collie greyhound animal"), "dog"),
    **dict.fromkeys(word_set("bike bicycle motorcycle motorbike scooter"), "bike"),
    **dict.fromkeys(word_set("car truck van taxi bus vehicle"), "car"),
    **dict.fromkeys(word_set("boat kayak canoe raft ship"), "boat"),
    **dict.fromkeys(word_set("water ocean sea lake river pool wave"), "water"),
    **dict.fromkeys(word_set("ball football basketball volleyball"), "ball"),
    **dict.fromkeys(word_set("chair bench seat stool"), "chair"),
    **dict.fromkeys(word_set("table desk counter"), "table"),
    **dict.fromkeys(word_set("bag purse handbag backpack"), "bag"),
}
# What else people type for a noun.
ALSO_CALLED = {"man": ("guy", "dude"), "woman": ("lady", "girl"), "child": ("kid",)}

COLLECTIVE = word_set("people crowd group couple family team audience")
NUMBERS = {word: number for number, word in english.NUMERALS.items()} | {"both": 2, "couple": 2}
DETERMINERS = english.DETERMINERS | {"one", "other", "that"}
CONNECTIVES = word_set(
    "in on at with near next by behind under above wearing holding that who to from"
)
NOUNS = frozenset(SAME_KIND) | WORN


class Name(NamedTuple):
    """A phrase, taken apart.

    core: its words up to the head noun, without the article and without spatial words.
    number: how many it names, or 0 for several in unknown number.
    """

    core: str
    noun: str
    number: int

    @property
    def kind(self) -> str:
        return SAME_KIND.get(self.noun, self.noun)

    @property
    def colours(self) -> list[str]:
        return [word for word in self.core.split() if word in COLOURS]


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+(?:-[^\W_]+)*", text.lower())


@lru_cache(maxsize=2**16)
def parse(phrase: str) -> Name:
    everything = words_of(phrase) or [phrase]
    end = next((i for i, word in enumerate(everything) if i and word in CONNECTIVES), None)
    words = [word for word in everything[:end] if word not in DETERMINERS | SELECTORS]
    words = words or everything[:end][-1:]
    noun = singular(words[-1], NOUNS)
    is_several = noun != words[-1] or noun in COLLECTIVE or ("and" in words and noun in PEOPLE)
    number = next((NUMBERS[word] for word in words if word in NUMBERS), 0 if is_several else 1)
    return Name(" ".join(words), noun, number)
