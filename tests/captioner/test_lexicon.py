"""The check of a caption's phrases, on a random captioner whose detector's logits are given."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from transformers import BertTokenizer

from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.detector import Tokens
from modeling_paml.modeling_oscar import OscarModel
from modeling_paml.oscar_instances import FAMILIAR, each_photo
from modeling_paml.oscar_search import beam_search
from paml import Captioner, load_corpus
from paml.captioning.add_names import copy_with_names
from paml.captioning.calibration_data import fit_to_boxes, fit_to_captions
from paml.captioning.hallucination import Mentions
from paml.captioning.lexicon import Words, add_lexicon
from paml.captioning.loading import load_captioner
from paml.core.downloads import CAPTIONER
from paml.core.provenance import Training
from paml.training.checkpoints import RunFolder, RunState
from paml.training.recipe import load_recipe
from support import ROOT, TINY_CAPTIONER, TINY_DETECTOR, write_detection

STORED = ROOT / "tests" / "stored"
LISTS = """
nothing = "a photo"
people = {}
attributes.colour = {margin = 0.5, values = "red, blue"}
attributes.pose = {margin = 0.5, is_learnt = true, values = "sitting, standing"}
[[things]]
kind = "person"
attributes = "pose"
links = "and"
names = "a man"
[[things]]
kind = "object"
links = "and"
touching = "riding"
names = "a zebra, a horse"
[[things]]
kind = "detail"
attributes = "colour"
touching = "in"
names = "a hat"
""".replace("names =", "threshold = -3\nmargin = 0.5\nnames =")
AXES = ["man", "zebra", "horse", "hat", "red", "blue", "sitting", "standing"]
OTHERS = "a the and in is are riding two three group of photo men zebras horses hats square"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *AXES, *OTHERS.split()]
TOKENIZER = BertTokenizer(vocab={token: number for number, token in enumerate(VOCABULARY)})
LEFT, RIGHT, HEAD = (0.25, 0.5, 0.4, 0.8), (0.75, 0.5, 0.4, 0.8), (0.25, 0.2, 0.2, 0.2)
SEARCHES = [{"num_beams": 1}, {"num_return_sequences": 3}, {"do_sample": True}]


def embed(texts):
    return torch.eye(8)[[AXES.index(text.split()[-1]) for text in texts]]


@pytest.fixture
def model():
    """It never met a zebra."""
    torch.manual_seed(0)
    settings = {"vocab_size": len(VOCABULARY), "detector_config": TINY_DETECTOR, "tags": ["man"]}
    model = OscarModel(OscarConfig(**TINY_CAPTIONER | settings)).eval()
    model.add_words(torch.tensor([n for n, word in enumerate(VOCABULARY) if "zebra" not in word]))
    add_lexicon(model, TOKENIZER, Words(LISTS), embed)
    return model


def photo(*objects):
    """Each object is a box with its logits. Any other logit is -9."""
    objects = [*objects, *[(LEFT, {})] * (3 - len(objects))]
    keys = torch.tensor([[[9.0 + logits.get(axis, -9) for axis in AXES] for _, logits in objects]])
    boxes = torch.tensor([[box for box, _ in objects]])
    return Tokens(torch.ones(1, 3, 16), keys, torch.full((1, 3, 1), -9.0), boxes)


def captions(model, tokens, **options):
    return TOKENIZER.batch_decode(
        model.generate(tokens=tokens, **options), skip_special_tokens=True
    )


def may_say(model, tokens, caption):
    state = model.names(each_photo(tokens)[0])
    for step, token in enumerate(TOKENIZER(caption).input_ids[1:]):
        state.apply(scores := torch.zeros(len(VOCABULARY)), TOKENIZER.sep_token_id, 20 - step, 1)
        if scores[token] < 0:
            return False
        state = state.after(token)
    return True


MAN = LEFT, {"man": 1, "sitting": 0}
RED_HAT, ZEBRA = (HEAD, {"hat": 0, "red": 0}), (RIGHT, {"zebra": 1})
UNDER_HIM = (0.3, 0.7, 0.5, 0.5), {"horse": 1}


@pytest.mark.parametrize(
    ("objects", "true", "false"),
    [
        ([MAN], "a man is sitting", "a man is standing"),
        ([MAN], "a man", "a man and a horse"),
        ([MAN], "a man", "a man and a man"),
        ([MAN], "a man", "a man is"),
        ([MAN], "a man", "two men"),
        ([MAN, (RIGHT, {"man": 0.5})], "two men", "three men"),
        ([MAN, (HEAD, {"man": 0.5})], "a man", "two men"),
        ([MAN, RED_HAT], "a man in a red hat", "a man in a blue hat"),
        ([MAN, (HEAD, {"hat": 0, "red": 0, "blue": -0.2})], "a man in a hat", "a man in a red hat"),
        ([MAN, (RIGHT, RED_HAT[1])], "a man", "a man in a hat"),
        ([MAN, ZEBRA], "a man and a zebra", "a man"),
        ([MAN, ZEBRA], "a zebra and a man", "a man riding a zebra"),
        ([MAN, UNDER_HIM], "a man is riding a horse", "a horse is sitting and a man"),
        ([((0.2, 0.2, 0.1, 0.1), {"man": 1}), ZEBRA], "a zebra", "a man and a zebra"),
        ([(RIGHT, {"zebra": 1, "horse": 0})], "a zebra", "a horse"),
        ([ZEBRA], "a zebra", "a photo"),
        ([RED_HAT], "a photo", "a red hat"),
        ([(LEFT, {"man": -3.5})], "a photo", "a man"),
    ],
)
def test_only_what_the_detector_bears_out_may_be_said(model, objects, true, false):
    assert may_say(model, photo(*objects), true) and not may_say(model, photo(*objects), false)


def test_a_detail_takes_no_box_from_an_object(model):
    assert may_say(model, photo((RIGHT, {"zebra": 0, "hat": 2})), "a zebra")


def test_a_thing_can_need_another(model):
    zebra, hat = (LEFT, {"zebra": 1}), RED_HAT
    assert may_say(model, photo(zebra, hat), "a zebra in a hat")
    add_lexicon(model, TOKENIZER, Words(LISTS + 'needs = "man"'), embed)
    assert not may_say(model, photo(zebra, hat), "a zebra in a hat")
    assert may_say(model, photo(MAN, hat), "a man in a hat")


def test_one_box_is_not_both_a_familiar_thing_and_another(model):
    model.names.kinds[Words(LISTS).numbers["horse"]] = FAMILIAR
    tokens = photo((RIGHT, {"zebra": 1, "horse": 0.8}))
    assert may_say(model, tokens, "a zebra") and not may_say(model, tokens, "a zebra and a horse")


@pytest.mark.parametrize("search", SEARCHES)
def test_each_search_says_only_that_and_names_what_the_model_never_met(model, search):
    photos = photo(ZEBRA), photo(MAN, ZEBRA, RED_HAT), photo()
    found = captions(model, Tokens(*map(torch.cat, zip(*photos, strict=True))), **search)
    alone, together, blank = found[:: len(found) // 3]
    assert (alone, blank) == ("a zebra", "a photo")
    assert not {"blue", "horse", "two", "standing", "riding"} & {*together.split()}
    assert "zebra" not in " ".join(captions(model, photos[0], **search, name_objects=False))


def test_further_sequences_are_whole_captions_where_few_are_true(model):
    assert captions(model, photo(ZEBRA), num_return_sequences=3) == ["a zebra"] * 3


def test_a_phrase_is_not_begun_where_it_would_be_cut(model):
    assert captions(model, photo(MAN, ZEBRA), max_new_tokens=2) in (["a man"], ["a zebra"])


def test_a_fine_tuned_model_writes_its_own_words_and_is_checked_on_others(model):
    ids = torch.tensor(TOKENIZER("a blue square").input_ids)
    model.add_words(ids, tag_ids=torch.tensor([VOCABULARY.index("horse")]))
    assert may_say(model, photo(ZEBRA), "a blue square and a zebra")
    assert not may_say(model, photo(ZEBRA), "a zebra and a horse")


def test_a_beam_for_each_state_finds_the_best_caption_that_has_the_name():
    """Token 0 ends a caption, and 2 is the name, which is always the least likely."""
    torch.manual_seed(0)
    table = (torch.randn(4, 4, 3) - torch.tensor([0, 0, 9])).log_softmax(-1)

    def step(captions, rows):
        scores, is_said = table[captions.shape[1] - 1, captions[:, -1]], (captions == 2).any(-1)
        scores[~is_said, 0] = -torch.inf
        return scores, torch.where(is_said[:, None], *torch.tensor([[0, 1, 1], [2, 2, 1]]))

    def total(words):
        return sum(table[n, (3, *words)[n], word] for n, word in enumerate(words))

    ended = [(*w, 0) for n in range(4) for w in itertools.product((1, 2), repeat=n) if 2 in w]
    found = beam_search(step, torch.tensor([[3]]), 4, 0, 9, 4, 0, 3)[0, 0].tolist()
    assert tuple(token for token in found[1:] if token != 9) == max(ended, key=total)


def labelled(column, photos, tmp_path):
    """A corpus with 20 copies of each (tokens, label), and a detector that gives those tokens."""
    rows, tokens = [], {}
    for number, (found, label) in enumerate(photos * 20):
        Image.new("RGB", (40 + number, 40)).save(path := tmp_path / f"{number}.png")
        rows.append({"image": path.name, column: label, "box": [0, 0, 9, 9]})
        tokens[path.name] = each_photo(found)[0]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    corpus = load_corpus(data, captions=column == "caption")
    return corpus, lambda paths: (tokens[Path(path).name] for path in paths)


def test_boxes_unlearn_a_mistake(model, tmp_path):
    """The detector is as sure of a horse in something red, where there is none."""
    real, mistaken = (photo((LEFT, {"horse": 0, "red": red})) for red in (-9, 0))
    assert may_say(model, mistaken, "a horse")
    data = labelled("phrase", [(real, "horse"), (mistaken, "cart")], tmp_path)
    fit_to_boxes(model.names.asked, Words(LISTS), *data)
    assert may_say(model, real, "a horse") and may_say(model, mistaken, "a photo")


def test_boxes_of_familiar_things_alone_change_nothing(model, tmp_path):
    model.names.kinds[Words(LISTS).numbers["horse"]] = FAMILIAR
    data = labelled("phrase", [(photo(UNDER_HIM), "horse")], tmp_path)
    fit_to_boxes(model.names.asked, Words(LISTS), *data)
    assert not model.names.corrections.any()


def test_boxes_of_one_class_can_stand_for_a_place(model, tmp_path):
    real, mistaken = (photo(MAN, (HEAD, {"hat": 0, "red": red})) for red in (-9, 0))
    data = labelled("phrase", [(real, "brim"), (mistaken, "cart")], tmp_path)
    fit_to_boxes(model.names.asked, Words('places.hat = "brim"' + LISTS), *data)
    assert [may_say(model, each, "a man in a hat") for each in (real, mistaken)] == [True, False]


def test_captions_unlearn_a_detail_and_teach_a_pose(model, tmp_path):
    """The detector sees a sitting man in a hat in both."""
    real, mistaken = (
        photo((LEFT, MAN[1] | {"standing": -1, "blue": n}), (HEAD, {"hat": 0, "red": n}))
        for n in (-9, 0)
    )
    said = "a man in a hat", "a man is sitting", "a man is standing"
    assert [may_say(model, mistaken, each) for each in said] == [True, True, False]
    photos = [(real, "Men in hats, sitting."), (mistaken, "A hateful man is standing.")]
    fit_to_captions(model.names.asked, Words(LISTS), *labelled("caption", photos, tmp_path))
    assert [may_say(model, real, each) for each in said] == [True, True, False]
    assert [may_say(model, mistaken, each) for each in said] == [False, False, True]


def test_a_run_from_before_its_model_had_a_lexicon_resumes(model, tmp_path):
    before = OscarModel(OscarConfig(**model.config.to_dict() | {"num_phrases": 0}))
    run, recipe = RunFolder(tmp_path), load_recipe("captioner-finetune")
    run.save_checkpoint(RunState(recipe, None, {}), before, torch.optim.SGD(before.parameters()))
    run.load_checkpoint(recipe, model, torch.optim.SGD(model.parameters()))
    assert before.names is None and not model.word_head.is_known.any()


def test_a_new_lexicon_keeps_the_built_in_fit_and_the_credit_for_its_data(tmp_path):
    """One more photo is too few to fit anything on."""
    Image.new("RGB", (40, 40)).save(tmp_path / "0.png")
    (captions := tmp_path / "mine.csv").write_text("image,caption\n0.png,a man in the snow\n")
    copy_with_names("captioner", tmp_path / "copy", captions=str(captions))
    ours, theirs = (load_captioner(each)[0].names for each in (tmp_path / "copy", "captioner"))
    assert theirs.corrections.any()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-3, rtol=1e-3)
    *kept, added = Training.read(tmp_path / "copy").data
    assert kept == Training.read(CAPTIONER).data and "mine.csv" in added.description


def test_the_command_can_switch_the_lexicon_off(paml):
    stored = STORED / "captioner-3"
    on, off = json.loads((stored / "expected.json").read_text())["1.png"]
    command = "caption", STORED / "release-2/photos/1.png", "--model", stored
    assert [paml(*command)[1], paml(*command, "--no-name-objects")[1]] == [f"{on}\n", f"{off}\n"]


def test_a_captioner_of_format_2_names_its_object():
    """Every release must pass this. Never write the stored files again."""
    stored = STORED / "captioner-2"
    assert "the dog" in Captioner.load(stored)(stored / "0.png")


@pytest.mark.parametrize(
    ("caption", "names"),
    [
        ("Two women eat hot dogs.", ["women", "hot dogs"]),
        ("a teddy bear and a puppy", ["puppy"]),
        ("a man in an orange shirt", ["man"]),
        ("an orange on a table", ["orange"]),
    ],
)
def test_chair_finds_the_classes_that_a_caption_names(caption, names):
    classes = ["person", "dog", "hot dog", "bear", "orange", "dining table"]
    assert [*Mentions(classes)(caption)] == names


def test_evaluate_gives_chair_on_boxes(paml, tiny_captioner_folder, tmp_path, monkeypatch):
    """Each photo has a square, and two of the four colours as classes."""
    data, saved = write_detection(tmp_path / "data", range(4)), tmp_path / "saved.jsonl"
    said = iter(["a square", "a square, red green blue yellow", "nothing", "squares"])
    monkeypatch.setattr(Captioner, "each", lambda _, paths, *__, **___: [next(said) for _ in paths])
    monkeypatch.setattr("paml.captioning.hallucination.COLOURS", ())
    folder = shutil.copytree(tiny_captioner_folder, tmp_path / "model")
    flags = "--model", folder, "--json", "--save-predictions", saved
    result = json.loads(paml("evaluate", "--data", data, *flags)[1])
    assert (result["chair_s"], result["chair_i"], result["cider"]) == (25, round(200 / 7, 2), None)
    rows = map(json.loads, saved.read_text().splitlines())
    assert [len(row["absent"]) for row in rows] == [0, 2, 0, 0]
    assert paml("export", "--model", folder, tmp_path / "export")[0] == 0
    assert "| 25.0 |" in (tmp_path / "export" / "README.md").read_text()
