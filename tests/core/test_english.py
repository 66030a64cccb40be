import pytest

from paml.core.english import plural, singular, with_article


@pytest.mark.parametrize(
    "pairs",
    [
        "toy/toys puppy/puppies bus/buses box/boxes bench/benches piano/pianos tomato/tomatoes",
        "shelf/shelves knife/knives leaf/leaves scarf/scarves hoof/hooves wolf/wolves",
        "roof/roofs chef/chefs cliff/cliffs giraffe/giraffes safe/safes",
        "woman/women snowman/snowmen human/humans person/people mouse/mice goose/geese",
        "sheep/sheep goldfish/goldfish teeth/teeth scissors/scissors",
    ],
)
def test_plurals(pairs):
    for one, several in (pair.split("/") for pair in pairs.split()):
        assert plural(f"old {one}") == f"old {several}"


def test_singulars():
    pairs = {"puppies": "puppy", "benches": "bench", "firemen": "fireman", "glass": "glass"}
    pairs |= {"dogs": "dog", "children": "child", "collies": "collie", "jeans": "jeans"}
    assert {word: singular(word, {"collie", "jeans"}) for word in pairs} == pairs


def test_an_article_goes_by_sound_and_a_plural_has_none():
    phrases = ["a dog", "an owl", "an umbrella", "a uniform", "an hourglass", "a bus", "a glass"]
    assert [with_article(phrase.split()[1]) for phrase in phrases] == phrases
    assert with_article("skis") == "skis"
