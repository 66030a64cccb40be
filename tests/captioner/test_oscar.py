"""The stream, the losses and the searches, against transformers' BERT and plain loops."""

import itertools

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import (
    BertConfig,
    BertModel,
    GenerationConfig,
    LogitsProcessorList,
    RepetitionPenaltyLogitsProcessor,
    SuppressTokensLogitsProcessor,
)

from modeling_paml.modeling_oscar import OscarModel
from modeling_paml.oscar_search import beam_search
from paml.captioning.loading import load_captioner
from paml.core.backbones import BERT_LAYER
from paml.core.models import save_model
from support import squares, tiny_captioner

PHOTOS = [squares(seed)[0] for seed in range(3)]
CAPTIONS = [["a red square", "the dog , the left square"], ["blue"], ["a green dog"]]
CLS, SEP, MASK = 2, 3, 4


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def regions(count, seed=0):
    torch.manual_seed(seed)
    corners = torch.rand(count, 2) * 30
    boxes = torch.cat([corners, corners + 30], 1)
    return {
        "features": torch.randn(count, 16),
        "boxes": boxes,
        "tags": ["dog", "red"] * (count // 2),
    }


def in_bert(model, ids, context, is_causal):
    """One caption and one photo as a single sequence, through transformers' own layers."""
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    bert = BertModel(BertConfig(vocab_size=9, hidden_size=32, **sizes)).eval()
    tokens = torch.cat([model.embeddings(torch.tensor([ids])), context], 1)
    bias, length = torch.zeros(tokens.shape[1], tokens.shape[1]), len(ids)
    for i, j in itertools.product(range(len(bias)), range(length if is_causal else 0)):
        bias[i, j] = -torch.inf if i >= length or j > i else 0
    for ours, theirs in zip(model.stream.layers, bert.encoder.layer, strict=True):
        for name, other in BERT_LAYER.items():
            weights = ours.get_submodule(name).state_dict()
            theirs.get_submodule(other).load_state_dict(weights, strict=False)
        tokens = theirs(tokens, bias[None, None])
    return tokens[0]


def word_logits(model, states):
    head = model.word_head
    logits = head.transform(states) @ model.embeddings.words.weight.T + head.bias
    return logits.masked_fill(~head.is_known, -torch.inf)


@pytest.fixture
def batch():
    """Three photos with 4, 2 and no regions, and each photo's own unpadded context."""
    model, processor = tiny_captioner(has_detector=False)
    given = [regions(4), regions(2, 1), regions(0)]
    contexts = []
    for photo, own in zip(PHOTOS, given, strict=True):
        tokens, mask = model.embed_photos(**processor(photo, regions=own))
        contexts.append(tokens[mask][None])
    inputs = processor(PHOTOS, CAPTIONS, regions=given)
    rows = [ids[ids > 0].tolist() for ids in inputs["input_ids"]]
    return model, inputs, rows, [contexts[photo] for photo in inputs["photo_index"]]


def test_one_pass_with_slots_equals_a_pass_for_each_word(batch):
    model, inputs, rows, contexts = batch
    output = model(**inputs)
    logits = model(**{name: value for name, value in inputs.items() if name != "labels"}).logits
    means = []
    for row, (ids, context) in enumerate(zip(rows, contexts, strict=True)):
        places = range(1, len(ids))
        states = [in_bert(model, [*ids[:n], MASK], context, True)[n] for n in places]
        expected = word_logits(model, torch.stack(states))
        assert_close(logits[row, places], expected, atol=1e-4, rtol=1e-4)
        means.append(F.cross_entropy(expected, torch.tensor(ids[1:])))
    assert_close(output.loss, torch.stack(means).mean())


def test_masked_tokens_are_predicted_where_they_stand(batch):
    model, inputs, rows, contexts = batch
    inputs["input_ids"][:, 1], inputs["labels"][:, 2:] = MASK, -100
    found = model(**inputs, is_masked=True).token_losses
    for losses, ids, context in zip(found, rows, contexts, strict=True):
        logits = word_logits(model, in_bert(model, [CLS, MASK, *ids[2:]], context, True)[1])
        assert_close(losses.sum(), -logits.log_softmax(-1)[ids[1]])


def test_pretraining_sees_everything_and_adds_the_contrastive_loss(batch):
    model, inputs, rows, contexts = batch
    width, is_pair = inputs["input_ids"].shape[1], torch.tensor([True, False, True, True])
    labels = torch.full((4, width + inputs["tag_ids"].shape[1]), -100)
    labels[:, 1], labels[:2, width] = 8, 9  # a word of each caption, and a first tag
    output = model(**inputs | {"labels": labels}, match_labels=is_pair)
    losses = []
    for row, (ids, context) in enumerate(zip(rows, contexts, strict=True)):
        states = in_bert(model, ids, context, False)
        chance = model.match_head(states[0]).sigmoid()[0]
        places, targets = ([1, len(ids)], [8, 9]) if row < 2 else ([1], [8])
        masked = F.cross_entropy(word_logits(model, states[places]), torch.tensor(targets))
        losses.append(masked - (chance if is_pair[row] else 1 - chance).log())
    assert_close(output.loss, torch.stack(losses).mean())


@pytest.mark.parametrize("encoding", ["none", "sine", "irpe"])
def test_a_later_token_never_changes_an_earlier_ones_logits(encoding):
    model, processor = tiny_captioner(position_encoding=encoding)
    ids, photo = torch.randint(5, 17, (1, 9)), processor(PHOTOS[0])
    before = model(ids, **photo).logits
    for place in range(1, 8):
        changed = ids.clone()
        changed[0, place] = 5 + (ids[0, place] - 4) % 12
        after = model(changed, **photo).logits
        assert torch.equal(after[:, : place + 1], before[:, : place + 1])
        assert not torch.equal(after[:, place + 1], before[:, place + 1])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 1},
        {"num_beams": 4, "num_return_sequences": 3},
        {"do_sample": True, "num_return_sequences": 4},
    ],
)
def test_cached_decoding_gives_the_tokens_of_uncached(options, seed):
    model, processor = tiny_captioner(seed)
    model.word_head.bias[SEP] += 1
    found = []
    for use_cache in (True, False):
        torch.manual_seed(0)
        found.append(model.generate(**processor(PHOTOS), **options, use_cache=use_cache))
    assert torch.equal(*found) and len(found[0]) == 3 * options.get("num_return_sequences", 1)


@pytest.mark.parametrize("beams", [1, 5])
def test_a_batch_gives_each_photo_its_own_caption(beams):
    model, processor = tiny_captioner(1, has_detector=False)
    given = [regions(6), regions(0), regions(2, 3)]

    def caption(photos, own):
        ids = model.generate(**processor(photos, regions=own), num_beams=beams)
        return processor.batch_decode(ids)

    together = caption(PHOTOS, given)
    assert together == [caption(*pair)[0] for pair in zip(PHOTOS, given, strict=True)]
    assert all(together) and len(set(together)) > 1


def test_greedy_decoding_takes_the_best_of_the_training_logits():
    model, processor = tiny_captioner()
    ids = model.generate(**processor(PHOTOS), num_beams=1)
    best, is_word = model(ids, **processor(PHOTOS)).logits.argmax(-1), ids[:, 2:] > 0
    assert torch.equal(best[:, 2:][is_word], ids[:, 2:][is_word])


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_sampling_follows_the_models_probabilities(temperature):
    model, processor = tiny_captioner()
    options = {"do_sample": True, "num_return_sequences": 4000, "temperature": temperature}
    drawn = model.generate(**processor(PHOTOS[0]), max_new_tokens=1, **options)
    logits = model(drawn[:1], **processor(PHOTOS[0])).logits[0, 1]
    logits[SEP] = -torch.inf
    shares = drawn[:, 1].bincount(minlength=len(logits)) / len(drawn)
    assert_close(shares, (logits / temperature).softmax(-1), atol=0.025, rtol=0)
    scored = model(drawn[:1], labels=drawn[:1], temperature=temperature, **processor(PHOTOS[0]))
    whole = model(drawn[:1], **processor(PHOTOS[0])).logits[0, 1] / temperature
    assert_close(scored.token_losses[0, 1], -whole.log_softmax(-1)[drawn[0, 1]])


def test_the_usual_options_of_generate():
    model, processor = tiny_captioner()
    pixel_values = processor(PHOTOS, padding=True)["pixel_values"]
    greedy = model.generate(pixel_values, num_beams=1, temperature=0, max_length=5)
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}):
        drawn = model.generate(pixel_values, do_sample=True, max_new_tokens=4, **narrow)
        assert torch.equal(drawn, greedy) and drawn.shape[1] == 5
    with pytest.raises(ValueError, match="does not take penalty_alpha"):
        model.generate(pixel_values, penalty_alpha=2)


def test_a_generation_config_gives_way_to_arguments():
    model, processor = tiny_captioner()
    inputs, stored = (
        processor(PHOTOS),
        GenerationConfig(num_beams=2, max_new_tokens=3, pad_token_id=0),
    )
    for arguments in {}, {"num_beams": 1}, {"max_new_tokens": 5}:
        expected = model.generate(**inputs, **{"num_beams": 2, "max_new_tokens": 3} | arguments)
        assert torch.equal(
            model.generate(**inputs, generation_config=stored, **arguments), expected
        )
    with pytest.raises(ValueError, match="does not take min_length"):
        model.generate(**inputs, generation_config=GenerationConfig(min_length=3))


def test_the_repetition_penalty_is_that_of_transformers():
    model, processor = tiny_captioner()
    inputs, penalize = processor(PHOTOS[0]), RepetitionPenaltyLogitsProcessor(3.0)
    ids = model.generate(**inputs, num_beams=1, repetition_penalty=3)
    logits = model(ids, **inputs).logits
    for place in range(2, ids.shape[1]):
        assert penalize(ids[:, :place], logits[:, place]).argmax() == ids[0, place]
    assert not torch.equal(ids, model.generate(**inputs, num_beams=1))


@pytest.mark.parametrize("options", [{"num_beams": 1}, {"num_beams": 3}, {"do_sample": True}])
def test_logits_processors_count_in_the_tokenizers_ids(options):
    model, processor = tiny_captioner()
    inputs = processor(PHOTOS)
    favourite = int(model.generate(**inputs, num_beams=1)[0, 1])
    processors = LogitsProcessorList([SuppressTokensLogitsProcessor([favourite])])
    assert favourite not in model.generate(**inputs, **options, logits_processor=processors)
    for row in model.generate(**inputs, **options, no_repeat_ngram_size=1):
        assert len(row[row > 0].unique()) == len(row[row > 0])


def test_training_on_a_new_word_warns_until_it_is_added():
    model, processor = tiny_captioner()
    inputs = processor(PHOTOS[0], "a dog")
    model.train().word_head.is_known[inputs["input_ids"][0, 2]] = False
    with pytest.warns(UserWarning, match="add_words"):
        assert model(**inputs).token_losses[0, 2] == 0
    model.add_words(inputs["input_ids"])
    assert model(**inputs).token_losses[0, 2] > 0 and not model.word_head.is_known[CLS]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_finds_the_best_of_all_captions(seed, penalty):
    torch.manual_seed(seed)
    table = (2 * torch.randn(2, 4, 4, 3)).log_softmax(-1)  # by photo, place and previous token
    photos = torch.arange(2)

    def step(captions, rows):
        nonlocal photos
        photos = photos[rows]
        return table[photos, captions.shape[1] - 1, captions[:, -1]], torch.zeros(len(photos), 3)

    found = beam_search(step, torch.full((2, 1), 3), 40, 0, 9, 4, penalty)[:, 0]
    for photo, ids in enumerate(found):
        ended = [(*w, 0) for n in range(4) for w in itertools.product((1, 2), repeat=n)]
        scores = {
            words: sum(table[photo, n, (3, *words)[n], word] for n, word in enumerate(words))
            / len(words) ** penalty
            for words in [*ended, *itertools.product((1, 2), repeat=4)]
        }
        assert tuple(ids[ids != 9][1:].tolist()) == max(scores, key=scores.get)


def test_a_photo_in_which_the_detector_finds_nothing_gets_a_caption():
    model, processor = tiny_captioner(detector_threshold=1.1)
    inputs = processor(PHOTOS[0], "a red square")
    assert not model.detector(inputs["pixel_values"], 6).scores.any()
    assert processor.decode(model.generate(**processor(PHOTOS[0]))[0])
    with torch.enable_grad():
        model.train()(**inputs).loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_with_dropout_disabled_training_mode_scores_as_eval_mode_does():
    model, processor = tiny_captioner(dropout=0.5)
    inputs = processor(PHOTOS, CAPTIONS)
    expected = model(**inputs).token_losses
    assert not torch.equal(model.train()(**inputs).token_losses, expected)
    model.disable_dropout()
    assert torch.equal(model(**inputs).token_losses, expected) and model.config.dropout == 0.5


def test_the_output_flags_of_transformers():
    model, processor = tiny_captioner()
    inputs = processor(PHOTOS, CAPTIONS)
    assert torch.equal(model(**inputs, return_dict=False)[0], model(**inputs).loss)
    with pytest.raises(ValueError, match="neither its attentions"):
        model(**inputs, output_attentions=True)


def test_saving_and_loading_keeps_every_output(tmp_path):
    model, processor = tiny_captioner()
    save_model(model, processor, tmp_path)
    loaded, same = load_captioner(tmp_path)
    inputs = same(PHOTOS, CAPTIONS)
    assert torch.equal(loaded(**inputs).token_losses, model(**inputs).token_losses)
    assert (same.max_length, same.max_tag_length, same.max_regions) == (12, 5, 6)


def test_a_new_model_has_zero_tables_and_knows_no_words():
    trained, processor = tiny_captioner()
    model = OscarModel(trained.config)
    assert not any(table.any() for table in model.regions.block.self_attention.tables.values())
    with pytest.raises(ValueError, match="knows no words"):
        model.generate(**processor(PHOTOS[0]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_gives_the_cpus_captions():
    model, processor = tiny_captioner()
    expected = model.generate(**processor(PHOTOS))
    assert torch.equal(model.cuda().generate(**processor(PHOTOS).to("cuda")).cpu(), expected)
