"""The model on OWL-ViT's candidates: its start, its parts and its losses."""

import math

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel, OwlViTForObjectDetection

from modeling_paml import detector_prefix_trees
from modeling_paml.boxes import apply_deltas, box_geometry
from modeling_paml.candidate_losses import choice_loss, instance_loss
from modeling_paml.configuration_paml import GridConfig
from modeling_paml.detector import Detector, Spans, is_word
from paml import PamlError
from paml.grounding.presets import new_model
from paml.grounding.training.language import LANGUAGE
from paml.training.task import with_settings
from support import TINY, squares, tiny_base, tiny_model, tiny_processor

PHOTOS = [squares(1)[0], squares(2, (50, 80))[0]]
PHRASES = [["a red dog", "dog"], ["the dog on the left of the red square!", "red", "dog"]]
BOX, OTHER = [4, 4, 44, 50], [50, 8, 90, 60]


@pytest.fixture(scope="module")
def trained(tiny_backbones):
    return tiny_base(tiny_backbones)


@pytest.fixture(scope="module")
def whole(tiny_backbones):
    """It reads a phrase as a whole, as the first stored models do."""
    return tiny_base(tiny_backbones | {"use_roles": False})


@pytest.mark.parametrize("size", [24, 32, 48])
def test_untrained_it_gives_owl_vits_own_boxes_and_scores(tiny_backbones, size):
    model, processor = tiny_base(tiny_backbones, is_trained=False)
    owl = OwlViTForObjectDetection.from_pretrained(tiny_backbones["vision_backbone"])
    for photo, phrases in zip(PHOTOS, PHRASES, strict=True):
        inputs = processor(photo, phrases, size=size)
        text = processor.tokenizer(
            phrases, padding=True, truncation=True, max_length=16, return_tensors="pt"
        )
        theirs = owl(**text, pixel_values=inputs.pixel_values, interpolate_pos_encoding=True)
        logits, tokens = theirs.logits[0].max(0)
        ours = model(**inputs)
        assert_close(ours.pred_boxes, theirs.pred_boxes[0, tokens].clamp(min=1e-4))
        assert_close(ours.scores, logits.sigmoid(), atol=1e-4, rtol=0)


def test_a_phrases_answer_does_not_depend_on_the_rest_of_the_batch(trained):
    model, processor = trained
    together = model(**processor(PHOTOS, PHRASES))
    pairs = [(photo, p) for photo, phrases in zip(PHOTOS, PHRASES, strict=True) for p in phrases]
    alone = [model(**processor(photo, phrase)) for photo, phrase in pairs]
    for name in ("pred_boxes", "scores", "candidate_boxes", "candidate_scores"):
        assert_close(together[name], torch.cat([each[name] for each in alone]), atol=1e-4, rtol=0)


def test_cached_features_of_two_sizes_share_a_batch(trained):
    model, processor = trained
    inputs = [processor(PHOTOS[0], "dog", size=size) for size in (24, 48)]
    features = [model.encoder.embed_photos(each.pixel_values)[0] for each in inputs]
    padded = torch.nn.utils.rnn.pad_sequence(features, batch_first=True)
    together = model(**processor(text=["dog", "dog"]), photo_features=padded)
    assert_close(together.candidate_boxes, torch.cat([model(**i).candidate_boxes for i in inputs]))


@pytest.mark.parametrize("is_graph", [False, True])
def test_a_tree_gives_each_text_the_query_that_it_has_alone(whole, monkeypatch, is_graph):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: is_graph)
    monkeypatch.setattr(detector_prefix_trees, "TEXTS_AT_ONCE", 5)
    model, processor = whole
    phrases = ["the red dog", "dog", "the red red", "the dog " * 12]
    found = model.encoder.embed_phrases(**processor(text=phrases))[..., 16:]
    for phrase, queries in zip(phrases, found, strict=True):
        own = processor(text=[phrase]).input_ids
        words = [processor(text=[word]).input_ids for word in phrase.split()]
        prompted = torch.cat([own[:, :1], model.encoder.lexicon.prompt[None], own[:, 1:]], 1)
        texts = own, *words, prompted
        alone = torch.cat([model.encoder.detector.embed_queries(text) for text in texts])
        assert_close(queries[: len(alone)], alone)


def test_both_trees_equal_the_plain_path_on_any_spans(trained, monkeypatch):
    model, processor = trained
    ids = processor(text=["the red dog", "dog", "the dog " * 12]).input_ids
    owners = torch.randint(4, ids.shape, generator=torch.Generator().manual_seed(0))
    is_kept = (owners[:, None] == torch.arange(3)[:, None]) & is_word(ids)[:, None]
    spans = Spans(ids, is_kept, model.encoder.lexicon.prompt), Spans.whole(ids)
    detector = model.encoder.detector
    assert_close(detector.embed_phrases(*spans), plain := Detector.embed_phrases(detector, *spans))
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert_close(detector.embed_phrases(*spans), plain)


def test_the_word_encoder_reads_whole_words_as_its_own_tokenizer_spells_them(whole):
    model, processor = whole
    ours = model.encoder.embed_phrases(**processor(text=["the red dog"]))[..., :16]
    theirs = model.encoder.text_backbone(**tiny_processor()(text=["the red dog"]))[0]
    assert_close(ours, theirs)


def test_the_geometry_of_two_boxes():
    boxes = torch.tensor([[[0.25, 0.5, 0.5, 1.0], [0.5, 0.25, 0.5, 0.5]]])
    orders = [math.tanh(16 * each) for each in (0.25, -0.25, -0.5, math.log(0.5) / 10)]
    distances, overlaps = [0.75, -0.75, 0.75 * 2**0.5], [3 * 0.5, 3 * 0.25, 3 * 0.2]
    assert box_geometry(boxes, boxes)[0, 0, 1].tolist() == pytest.approx(
        orders + distances + overlaps
    )


def test_a_correction_is_in_shares_of_the_box():
    change = torch.tensor([0.5, -0.25, math.log(2), 0])
    assert_close(
        apply_deltas(torch.tensor([0.5, 0.5, 0.2, 0.4]), change), torch.tensor([0.6, 0.4, 0.4, 0.4])
    )


def test_every_right_candidate_counts_in_the_choice():
    logits = torch.tensor([0.5, 0.3, 0.2]).log().expand(3, 1, 3)
    ious = torch.tensor([[0.1, 0.9, 0.95], [0.65, 0.0, 0.85], [0.1, 0.2, 0.0]])
    expected = [-math.log(0.3 + 0.2), -math.log(0.5 / 2 + 0.2), 0]
    assert choice_loss(logits, ious).tolist() == pytest.approx(expected)


def test_each_target_has_one_true_candidate():
    chances = torch.tensor([[0.8, 0.5, 0.4, 0.1]])
    ious, nearest = torch.tensor([[0.9, 0.8, 0.6, 0.3]]), torch.tensor([[0, 0, 1, 1]])
    loss = instance_loss(chances.logit(), ious, nearest, torch.tensor([[True, True, False]]))
    duplicate = 0.2**2 * math.log(0.5)
    expected = -(math.log(0.8) + duplicate + math.log(0.4) + math.log(0.9)) / 2**0.5
    assert loss.item() == pytest.approx(expected)


def test_the_loss_ignores_the_targets_order_and_padding(trained):
    model, processor = trained

    def loss(*targets):
        return model(**processor(PHOTOS[0], ["dog"] * len(targets), [targets])).loss

    assert_close(loss([BOX, OTHER]), loss([OTHER, BOX]))
    assert_close(loss(None), loss([]))
    assert_close(3 * loss([BOX, OTHER], BOX, None), loss([BOX, OTHER]) + loss([BOX]) + loss(None))
    assert not torch.isclose(loss([BOX, OTHER]), loss(BOX))


@pytest.mark.parametrize(
    "off", [None, "use_fusion", "use_discriminative_encoder", "use_prototypes"]
)
def test_every_weight_of_the_head_learns_and_the_towers_do_not(tiny_backbones, off):
    model, processor = tiny_base(tiny_backbones | {"feature_dropout": 0.0})
    model = with_settings(model, {off: False} if off else {}, "base", ()).eval()
    torch.nn.init.normal_(model.decoder.first_query)  # as after the first step
    inputs = processor(PHOTOS[0], ["red dog b x", "the dog b y"])
    model.encoder.tagger.tag = lambda *_: torch.tensor([[0, 2, 3, 1, 6, 0]] * 2)
    labels = model(**inputs).candidate_boxes[:, :2].detach() * 1.1
    model.train()(**inputs, labels=labels).loss.backward()
    for name, weight in model.named_parameters():
        is_frozen = "backbone" in name or name.startswith(LANGUAGE)
        assert (weight.grad is not None and bool(weight.grad.any())) != is_frozen, name


def test_a_pseudo_label_pulls_the_choice_back_to_owl_vits(tiny_backbones):
    model, processor = tiny_base(tiny_backbones | {"feature_dropout": 0.0})
    inputs = processor(PHOTOS, PHRASES)
    teacher = tiny_base(tiny_backbones, is_trained=False)[0](**inputs).pred_boxes
    with torch.no_grad():
        model.decoder.head.weight.mul_(20)
    assert (model(**inputs).pred_boxes - teacher).abs().max() > 0.1
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(80):
        model(**inputs, labels=-torch.ones(5, 1, 4)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (model(**inputs).pred_boxes - teacher).abs().amax(-1).median() < 0.02


def test_a_model_on_a_grid_refuses_several_targets():
    with pytest.raises(PamlError, match="one box a phrase"):
        tiny_processor()(PHOTOS[0], ["dog"], [[[BOX, OTHER]]])
    with pytest.raises(ValueError, match="one box a phrase"):
        tiny_model()(**tiny_processor()(PHOTOS[0], ["dog"]), labels=torch.rand(1, 2, 4))


def test_a_setting_that_cannot_take_effect_is_refused(tiny_backbones):
    with pytest.raises(PamlError, match="use_anchors has no effect"):
        new_model("base", **tiny_backbones, use_anchors=True)
    with pytest.raises(ValueError, match="num_candidates has no effect"):
        GridConfig(**TINY, num_candidates=5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_keeps_the_boxes(tiny_base_folder, trained, dtype):
    model, processor = trained
    inputs = processor(PHOTOS, PHRASES)
    expected = model(**inputs).candidate_boxes
    loaded = AutoModel.from_pretrained(tiny_base_folder, trust_remote_code=True, dtype=dtype)
    with torch.autocast("cpu"):
        outputs = [model(**inputs, labels=expected[:, :2].detach())]
    for output in [*outputs, loaded(**inputs, labels=expected[:, :2].detach())]:
        gaps = (output.pred_boxes[:, None] - expected).abs().amax(-1)
        assert gaps.amin(-1).max() < 0.05 and output.loss.isfinite()


def test_inference_is_one_graph(trained):
    model, processor = trained
    inputs = processor(PHOTOS, PHRASES)
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="eager")(**inputs)
        assert_close(compiled.candidate_scores, model(**inputs).candidate_scores)
