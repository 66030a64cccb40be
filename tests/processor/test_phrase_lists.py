"""Which typed phrases are lists."""

import pytest
from transformers import AutoProcessor

from paml import PamlError
from paml.processing.phrase_lists import split_lists
from support import tiny_processor

pytestmark = pytest.mark.filterwarnings("error::paml.processing.phrases.PhraseWarning")


@pytest.mark.parametrize(
    ("typed", "items"),
    [
        ("flag, helmet, woman", "flag/helmet/woman"),
        ("a cat. a dog.", "a cat/a dog"),
        ("cat . dog", "cat/dog"),
        ("tv.dog.", "tv/dog"),
        ("Cat;dog", "Cat/dog"),
        ("a cat, a remote control and a bird", "a cat/a remote control/a bird"),
        ("person, traffic light, car", "person/traffic light/car"),
        ("a cat, dog, traffic light", "a cat/dog/traffic light"),
        ("cat, remote control", "cat/remote control"),
        ("traffic light, stop sign", "traffic light/stop sign"),
        ("cat, dog, red ball", "cat/dog/red ball"),
        ("the head, left hand, right hand", "the head/left hand/right hand"),
        ("a cat and a dog", "a cat/a dog"),
        ("a tall, dark man. a St. Bernard.", "a tall, dark man/a St. Bernard"),
    ],
)
def test_a_list_becomes_its_items(typed, items):
    assert split_lists(["first", typed]) == ["first", *items.split("/")]


@pytest.mark.parametrize(
    "typed",
    [
        *("a tall, dark man", "the man in red, on the left", "man in red, on the left"),
        *("St. Bernard", "a st. bernard.", "the U.S. flag", "no. 5", "1,000 dollars", "a dog."),
        *("a red, white and blue flag", "black and white dog", "Bolt,  hex", "left bolt, hex"),
        *("the tall, thin man", "big, old, rusty car", "a tall, gaunt man", "the man, smiling"),
        *("dog, far left", "the man, tall, thin", "a black and a white dog", "salt and pepper"),
        *("a man wearing glasses and a hat", 'the icon "cat.png"', "black/white cat", "AC/DC"),
    ],
)
def test_a_description_or_a_taught_class_stays_whole(typed):
    assert split_lists([typed], ["bolt, hex"]) == [typed]


@pytest.mark.parametrize(
    "typed",
    [
        *("a gaunt, spare man", "man, blue shirt", "a gaunt, weary, old man", "the man, asleep"),
        *("cat, dog, man in a hat", "a cat, the dog on the left", "He sits. He has a hat"),
    ],
)
def test_what_may_be_either_stays_whole_with_a_warning(typed):
    with pytest.warns(UserWarning, match="read as one phrase. If it is a list"):
        assert split_lists([typed]) == [typed]


@pytest.mark.parametrize(
    "typed",
    [
        *("b.jpg", "My Photo 2.JPEG ", "photos/b.heic", "clip.mp4", "b.png, dog", "dog; b.png"),
        *("crops/", "./crops", "~/photo", "/home/ada/photo", "C:\\photo", "https://example.org/1"),
    ],
)
def test_a_path_is_refused_unless_it_is_a_class(typed):
    with pytest.raises(PamlError, match="is a path or a URL, and not a phrase"):
        split_lists(["dog", typed])
    assert split_lists([typed], [typed]) == [typed]


def test_a_saved_processor_knows_the_classes_that_look_like_lists(tmp_path):
    tiny_processor(classes=["dog", "dog, red"]).save_pretrained(tmp_path)
    processor = AutoProcessor.from_pretrained(tmp_path, trust_remote_code=True)
    assert len(processor(text=["dog, red", "dog, blue"])["input_ids"]) == 3
