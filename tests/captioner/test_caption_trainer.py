"""The captioner under transformers' own `Trainer`."""

from importlib import import_module

import datasets
import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoProcessor, Trainer, TrainingArguments

from paml import Captioner, PamlError
from paml.core.models import save_model
from support import squares, tiny_captioner

CAPTION = "a red dog"


def fit(model, processor, rows, folder, steps):
    quiet = {"report_to": "none", "use_cpu": True, "disable_tqdm": True, "label_names": ["labels"]}
    arguments = TrainingArguments(
        folder, max_steps=steps, learning_rate=1e-2, remove_unused_columns=False, **quiet
    )
    trainer = Trainer(model, arguments, processor.collate, rows, rows, processing_class=processor)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before
    trainer.save_model(folder)


@pytest.mark.parametrize("slots", [True, False])
def test_it_teaches_a_new_word_and_leaves_the_detector_alone(tmp_path, slots):
    model, processor = tiny_captioner(use_masked_slots=slots)
    model.word_head.is_known[processor.tokenizer.convert_tokens_to_ids("dog")] = False
    save_model(model, processor, tmp_path / "start")
    loaded = AutoModel.from_pretrained(tmp_path / "start", trust_remote_code=True)
    processor = AutoProcessor.from_pretrained(tmp_path / "start", trust_remote_code=True)
    photos = [squares(seed)[0] for seed in range(3)]
    rows = datasets.Dataset.from_dict({"image": photos, "caption": [CAPTION] * 3})

    with pytest.warns(UserWarning, match="add_words"):
        loaded.train()(**processor.collate([rows[0]]))
    loaded.add_words(processor.word_ids(rows["caption"]))
    fit(loaded, processor, rows, tmp_path / "tuned", steps=25)

    tuned = Captioner.load(tmp_path / "tuned")
    assert tuned(photos[0]) == CAPTION
    torch.testing.assert_close(tuned.model.detector.state_dict(), model.detector.state_dict())


def test_a_replica_of_data_parallel_gives_the_models_loss(monkeypatch):
    model, processor = tiny_captioner(use_masked_slots=True)
    batch = processor.collate([{"image": squares(0)[0], "caption": CAPTION}])
    parallel = import_module("torch.nn.parallel.replicate")  # its replicas have no parameters

    def broadcast(tensors, *_, **__):
        return [[tensor.clone() for tensor in tensors]] * 2

    monkeypatch.setattr(parallel, "_broadcast_coalesced_reshape", broadcast)
    replica, _ = parallel.replicate(model.eval(), [0, 1])
    torch.testing.assert_close(replica(**batch).loss, model(**batch).loss)


def test_rows_may_have_several_captions_and_their_own_regions(tmp_path):
    model, processor = tiny_captioner(has_detector=False)
    squares(0)[0].save(photo := str(tmp_path / "a.png"))
    regions = {"features": np.eye(2, 16), "boxes": [[0, 0, 9, 9], [9, 9, 30, 30]]}
    rows = [{"image": photo, "captions": [CAPTION, "a square"], "regions": regions}]
    rows += [{"image": photo, "caption": "the dog", "regions": regions}]
    batch = processor.collate(rows)
    assert processor.batch_decode(batch["input_ids"]) == [CAPTION, "a square", "the dog"]
    assert (batch["photo_index"].tolist(), len(batch["region_mask"])) == ([0, 0, 1], 2)
    assert "photo_index" not in processor.collate(rows[1:] * 2)
    fit(model, processor, rows, tmp_path, steps=3)


def test_unknown_text_is_no_word_to_write():
    _, processor = tiny_captioner()
    assert processor.decode(processor.word_ids(["A zebra."]), False) == "[CLS] a [SEP]"


@pytest.mark.parametrize("row", [{}, {"image": "a.png"}, {"image": "a.png", "captions": []}])
def test_a_row_without_its_columns_is_named(row):
    with pytest.raises(PamlError, match=r"row 2 of the batch needs .* remove_unused_columns"):
        tiny_captioner()[1].collate([{"image": "a.png", "caption": CAPTION}, row])
