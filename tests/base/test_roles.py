"""Taking a phrase apart: its spans, what each part of the model then reads, and the losses."""

import math
from random import Random

import pytest
import torch
from accelerate import Accelerator
from torch.testing import assert_close

from modeling_paml import candidate_roles as roles
from modeling_paml.candidate_attributes import attribute_fit
from modeling_paml.candidate_decoder import Instances, answer
from modeling_paml.candidate_landmarks import LandmarkAttention, Landmarks
from modeling_paml.candidate_parts import PartSuppression
from modeling_paml.candidate_ranks import count_instances
from paml.grounding.expressions.kinds import wider_names
from paml.grounding.expressions.roles import framed, label, with_other_nouns
from paml.grounding.training.language import learn_language
from support import squares, tiny_base

LETTERS = "-RANPal"  # one for each role, in their order
PHOTO = squares(1)[0]


def as_roles(letters):
    return torch.tensor([[LETTERS.index(letter) for letter in f"-{letters}-"]])


@pytest.fixture
def tagged(tiny_backbones):
    """Ground a phrase as if the tagger had given it these roles. Each word is one token."""
    model, processor = tiny_base(tiny_backbones)

    def run(phrase, letters, boxes=None):
        model.encoder.tagger.tag = lambda *_: as_roles(letters)
        inputs = processor(PHOTO, [phrase], boxes and [[boxes]])
        return model.encoder.embed_phrases(inputs.input_ids, None)[0], model(**inputs)

    run.query = lambda text: model.encoder.detector.embed_queries(processor(text=[text]).input_ids)
    run.model, run.processor = model, processor
    return run


@pytest.mark.parametrize(
    ("phrase", "letters"),
    [
        ("the red car behind a tree", "-ANR-l"),
        ("the second candle from the left", "-RNR-R"),
        ("the person not wearing yellow", "-NRRa"),
        ("a group of young people", "---AP"),
        ("the dog's tail", "-lRN"),
        ("the cap of the bottle", "-NR-l"),
        ("a glass of wine", "-NNN"),
        ("every dining table", "-NN"),
        ("in blue", "Ra"),
        ("man white shirt", "Nal"),
        ("jeans", "N"),
        ("a zebra long-tailed cat", "-NNN"),
    ],
)
def test_the_rules_label_a_phrase(phrase, letters):
    assert "".join(LETTERS[role] for _, role in label(phrase)) == letters


def test_other_nouns_leave_the_words_around_them():
    rng = Random(0)
    for _ in range(200):
        own = framed(rng)
        swapped = with_other_nouns(own, ["zorb"], rng)
        assert [pair for pair in swapped if "zorb" not in pair[0]] == [
            pair for pair in own if "dog" not in pair[0]
        ]


def test_spans_heads_and_links():
    own = as_roles("-ANNRR-alRlRl")  # the red toy car left of a big tree by sea at dawn
    spans = roles.find_spans(own)
    parsed = roles.parse(own, spans, torch.arange(15)[None])

    def places(mask):
        return [row.nonzero()[:, 0].tolist() for row in mask]

    assert places(spans[0]) == [[2, 3, 4], [8, 9], [11]]
    assert places(parsed.heads[0].T) == [[4], [9], [11]]
    assert places(parsed.attributes[0].T) == [[2], [8], []]
    assert places(parsed.links[0].T) == [[5, 6], [10]]
    assert places(~parsed.is_read[0].T) == [[3]]


def test_the_detector_is_asked_for_the_subject_and_the_landmark_alone(tagged):
    features, _ = tagged("the red dog b the x", "-ANR-l")
    queries, prompt = features[:, -16:], tagged.model.encoder.lexicon.prompt.tolist()
    assert_close(queries[:1], tagged.query("red dog"))
    assert_close(queries[3:4], tagged.query("the red dog b the x"))
    for place, text in (6, "x"), (7, "red dog"):
        start, *rest = tagged.processor.tokenize([text])[0]
        ids = torch.tensor([[start, *prompt, prompt[0], *rest]])
        assert_close(queries[place], tagged.model.encoder.detector.embed_queries(ids)[0])


def test_words_far_past_the_detectors_limit_count(tagged):
    first, second = (tagged(f"dog {'b ' * 30}{end}", f"N{'R' * 30}l")[1] for end in "xy")
    assert (first.candidate_scores - second.candidate_scores).abs().max() > 1e-4


def test_the_text_backbone_reads_the_same_whatever_the_nouns(tagged):
    short, long = tagged("the dog b x", "-NRl")[0], tagged("the q r s b y z", "-NNNRll")[0]
    assert_close(short[:, :16], long[[0, 1, 4, 5, 7, 8], :16])


def test_a_plural_is_asked_for_in_the_singular(tagged):
    ids = [tagged.processor.tokenize([word])[0][1] for word in "xy"]
    tagged.model.encoder.tagger.singulars[ids[0]] = ids[1]
    assert_close(tagged("x", "P")[0][:2, -16:], torch.cat([tagged.query("y"), tagged.query("x")]))


def test_a_plurals_box_goes_round_its_stronger_instances():
    boxes = torch.tensor([[0.2, 0.2, 0.2, 0.2], [0.6, 0.3, 0.2, 0.4], [0.9, 0.9, 0.1, 0.1]])
    instances = Instances(boxes.expand(2, 3, 4), torch.tensor([0.4, 0.8, 0.2]).expand(2, 3))
    box, score = answer(boxes[[0, 0]], instances, torch.tensor([[True], [False]]), 0.35)
    assert_close(box, torch.tensor([[0.4, 0.3, 0.6, 0.4], [0.2, 0.2, 0.2, 0.2]]))
    assert_close(score, torch.tensor([0.8, 0.4]))


def test_a_plain_phrase_gets_the_same_beside_one_that_chooses(tagged):
    alone = tagged("the red dog", "-AN")[1]
    tagged.model.encoder.tagger.tag = lambda *_: torch.cat([as_roles("-AN"), as_roles("-Rl")])
    both = tagged.model(**tagged.processor(PHOTO, ["the red dog"] * 2))
    assert both.is_plain.tolist() == [1, 0]
    assert_close(both.candidate_scores[:1], alone.candidate_scores)


def test_a_taught_class_is_counted_by_its_own_scores(tagged):
    encoder, asked = tagged.model.encoder, []
    choose, encoder.choose = encoder.choose, lambda *args: asked.append(args) or choose(*args)
    tagged("b dog", "RN")
    [(candidates, *others)] = asked

    def added(scores):
        return choose(candidates._replace(class_scores=scores), *others).priors - candidates.priors

    own = choose(candidates, *others).instance_logits[:, 1].sigmoid()
    encoder.ranks.forward = lambda logits, *_: (0, logits[..., None].expand(-1, -1, 2))
    assert_close(added(torch.full_like(own, -1)), added(None))
    assert_close(added(torch.full_like(own, 0.75))[0, 0], torch.full((2,), math.log(3)))


def test_only_a_span_with_an_attribute_must_fit_it(tagged):
    encoder = tagged.model.encoder
    words, queries = tagged("the dog b red x", "-NRal")[0][None].split(encoder.widths, -1)
    words, parsed = encoder._split(words)
    directions, biases = encoder.attribute_match(words, queries, parsed)
    fit = attribute_fit(torch.randn(1, 3, 5, 16), directions, biases)[0]
    assert (fit[[0, 2]] > -1e-6).all() and (fit[1] < -1e-4).all()
    contrast = tagged.query("red")[0] - encoder.attribute_match.references[0]
    assert torch.cosine_similarity(directions[0, 1], contrast, 0).abs() > 0.999


def test_instances_are_counted_once_each_and_without_their_parts():
    boxes = [[x, 0.5, 0.1, 0.2] for x in (0.2, 0.201, 0.5, 0.8)]  # the first has a duplicate
    boxes += [[0.8, 0.45, 0.02, 0.05], [0.65, 0.5, 0.4, 0.2]]  # a part of the last, and a group
    weights = torch.tensor([1.0, 1, 1, 1, 0, 0])[None, :, None]
    ahead, nested = count_instances(torch.tensor([boxes]), torch.zeros(1, 6), weights)
    counts = torch.cat([ahead[0, :, ::4, 0], nested[0, ..., 0]], -1)  # left, right, inside, around
    expected = [[0, 2, 0, 0], [0, 2, 0, 0], [1, 1, 0, 0], [2, 0, 0, 0], [2, 0, 0, 1], [1, 0, 2, 0]]
    assert_close(counts, torch.tensor(expected).float(), atol=0.01, rtol=0)


def test_only_a_phrase_with_a_relation_or_a_landmark_chooses(tagged):
    found = [tagged("the red dog", letters)[1].is_plain.item() for letters in ("-AN", "-RN", "-Nl")]
    assert found == [1, 0, 0]


def test_a_phrase_is_a_kind_of_one_whose_subject_it_holds(tagged):
    asked = {"dog": "N", "red dog": "AN", "x dog": "AN", "b dog": "RN", "x": "N"}
    embeddings = torch.cat([tagged(*each)[1].kind_embeddings[:, 1] for each in asked.items()])
    is_kind = (embeddings[:, 0] @ embeddings[:, 1].T > 0).int().tolist()
    assert is_kind == [
        [1, 0, 0, 1, 0],
        [1, 1, 0, 1, 0],
        [1, 0, 1, 1, 1],
        [1, 0, 0, 1, 0],
        [0] * 4 + [1],
    ]


def test_what_names_are_kinds_of():
    wider = wider_names()
    assert {"dog", "animal"} <= wider["poodle"] and "dog" not in wider["raccoon"]
    assert {"person", "chef"} <= wider["man"] and wider["man"].isdisjoint({"woman", "boy"})


def test_the_tagger_learns_from_text_alone(tiny_backbones):
    Accelerator()
    model, processor = tiny_base(tiny_backbones, is_trained=False)
    ids = processor(text=["the red dog"]).input_ids
    assert model.encoder.read_roles(ids)[0].tolist() == as_roles("NNN").tolist()
    learn_language(model.encoder, processor.tokenizer, ["the red dog"], 100, seed=0)
    assert model.encoder.read_roles(ids)[0].tolist() == as_roles("-AN").tolist()


def test_landmark_attention_learns_a_relation_from_boxes_alone():
    torch.manual_seed(0)
    attention, words = LandmarkAttention(16), torch.randn(2, 1, 32)  # "above" and "below"
    optimizer = torch.optim.Adam(attention.parameters(), 1e-2)
    for _ in range(150):
        boxes = torch.cat([torch.rand(64, 4, 2), torch.full((64, 4, 2), 0.2)], -1)
        boxes[:, 1] = boxes[:, 2] + torch.tensor([0, 0.3, 0, 0])
        boxes[:, 0] = boxes[:, 2] - torch.tensor([0, 0.3, 0, 0])
        scores = torch.tensor([2.0, -4]).expand(64, 1, 2)
        landmarks = Landmarks(boxes[:, None, 2:], scores, torch.zeros_like(scores))
        said = torch.randint(2, (64,))
        logits = attention(boxes[:, :2], landmarks, words[said], torch.ones(64, 1))[1][..., 0]
        torch.nn.functional.cross_entropy(logits, said).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert torch.equal(logits.argmax(-1), said)
    assert not any(t.any() for t in attention(boxes, landmarks, words[said], torch.zeros(64, 1)))


def test_only_a_box_that_overlaps_and_is_no_duplicate_changes_a_score():
    torch.manual_seed(0)
    parts, own = PartSuppression(), [0.3, 0.3, 0.4, 0.4]

    def change(other):
        return parts(torch.ones(1, 2), torch.tensor([[own, other]]))[0, 0].item()

    apart, duplicate = change([0.8, 0.8, 0.1, 0.1]), change([0.3, 0.3, 0.4, 0.38])
    assert apart == duplicate and not math.isclose(apart, change([0.3, 0.3, 0.2, 0.2]))
