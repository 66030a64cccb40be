import os
import shutil

import pytest
import torch
from albef_reference import Albef, albef_weights, as_pretraining_file
from huggingface_hub import try_to_load_from_cache
from torch.nn import functional as F

from modeling_paml.configuration_paml import GridConfig
from paml.cli import main
from paml.core.digests import file_digest
from paml.grounding.albef import conversion as albef
from paml.grounding.loading import load_model
from support import WORDS, squares

NARROW = 24
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
BERT_WORDS = 30_522


def use_vocabulary(monkeypatch, folder, size):
    spare = [f"[unused{index}]" for index in range(size - len(TOKENS))]
    (folder / "vocab.txt").write_text("\n".join(TOKENS + spare) + "\n")
    monkeypatch.setattr(albef, "hf_hub_download", lambda *_, **__: folder / "vocab.txt")


@pytest.fixture
def weights(monkeypatch, tmp_path):
    """A narrow fine-tuned checkpoint's tensors, with a vocabulary to match."""
    use_vocabulary(monkeypatch, tmp_path, len(TOKENS))
    return albef_weights(pretraining=False, width=NARROW, words=len(TOKENS))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A folder with a narrow ALBEF.pth, and its conversion in `model`."""
    folder = tmp_path_factory.mktemp("albef")
    torch.save(as_pretraining_file(albef_weights(True, NARROW, len(TOKENS))), folder / "ALBEF.pth")
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_vocabulary(monkeypatch, folder, len(TOKENS))
        assert main(["convert-albef", str(folder / "ALBEF.pth"), str(folder / "model")]) == 0
    return folder


@torch.no_grad()
def assert_encodes_like(reference, model):
    pixels = torch.randn(1, 3, 256, 256, generator=torch.Generator().manual_seed(1))
    ids = torch.tensor([[2, 5, 13, 7, 3], [2, 8, 3, 0, 0]])
    mask = (ids > 0).long()

    grid = reference.see(pixels)[:, 1:].mT.reshape(1, -1, 16, 16)
    image = F.interpolate(grid, size=20, mode="bilinear").flatten(2).mT
    text = reference.read(ids, mask, image)

    encoder = model.encoder
    photo_features = encoder.embed_photos(pixels)
    photos = encoder.encode_photos(photo_features, None)
    encoding = encoder(photos, encoder.embed_phrases(ids, mask), mask, ids[:, 0] * 0)
    torch.testing.assert_close(photo_features, grid, atol=2e-4, rtol=0)
    real = mask.bool()
    expected = encoder.text_projection(text)[real]
    torch.testing.assert_close(encoding.text[real], expected, atol=2e-4, rtol=0)


def test_a_pretraining_file_encodes_as_albef_does(converted):
    reference = Albef(torch.load(converted / "ALBEF.pth")["model"])
    assert_encodes_like(reference, load_model(converted / "model")[0])


@pytest.mark.parametrize("is_archive", [True, False], ids=["zip", "before torch 1.6"])
def test_a_fine_tuned_file_has_its_positions_resized(paml, weights, tmp_path, is_archive):
    torch.save(weights, tmp_path / "refcoco.pth", _use_new_zipfile_serialization=is_archive)
    status, out, _ = paml("convert-albef", tmp_path / "refcoco.pth", tmp_path / "model")
    assert status == 0
    assert "resized from 577 to 257" in out
    assert_encodes_like(Albef(weights), load_model(tmp_path / "model")[0])

    summary, *groups, _ = out.splitlines()
    total, _, used, _, dropped, _ = summary.split()
    assert int(total) == int(used) + int(dropped) == len(weights)
    assert sum(int(group.split()[0]) for group in groups) == int(dropped)
    assert "12  text_encoder.*.self.key.bias" in out


def test_albefs_exact_shapes_give_the_papers_model(monkeypatch, tmp_path):
    use_vocabulary(monkeypatch, tmp_path, BERT_WORDS)
    weights = albef_weights(pretraining=True, width=768, words=BERT_WORDS)

    def size(prefix):
        chosen = [value for name, value in weights.items() if name.startswith(prefix)]
        return sum(value.numel() for value in chosen if value.is_floating_point())

    assert (size("visual_encoder."), size("text_encoder.bert.")) == (85_844_736, 123_075_072)
    torch.save(as_pretraining_file(weights), tmp_path / "ALBEF.pth")
    done = albef.convert_albef(tmp_path / "ALBEF.pth", tmp_path / "model")
    assert done.used + sum(map(len, done.dropped.values())) == len(weights)

    model, _ = load_model(tmp_path / "model")
    assert_encodes_like(Albef(weights), model)
    encoder = model.encoder
    text = [*encoder.text_backbone.parameters(), *encoder.fusion_layers.parameters()]
    assert encoder.vision_backbone.num_parameters() == 85_844_736
    assert sum(parameter.numel() for parameter in text) == 123_075_072 - 12 * 768
    paper = GridConfig()
    for name in GridConfig.__annotations__:
        if isinstance(value := getattr(paper, name), int | float):
            assert getattr(model.config, name) == value
    shutil.rmtree(tmp_path / "model", ignore_errors=True)  # pytest would keep its 900 MB


def test_the_result_has_albefs_statistics_and_a_fresh_head_that_learns(converted):
    model, processor = load_model(converted / "model")
    assert processor.image_processor.image_mean == [0.48145466, 0.4578275, 0.40821073]
    assert processor.image_processor.image_std == [0.26862954, 0.26130258, 0.27577711]
    projection = model.encoder.image_projection
    xavier_bound = (6 / sum(projection.weight.shape)) ** 0.5
    assert 0.95 * xavier_bound < projection.weight.abs().max() <= xavier_bound
    assert not projection.bias.any()

    photo, boxes = squares(0)
    model.train()(**processor(photo, list(boxes), [list(boxes.values())])).loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    idle = [name for name, parameter in model.named_parameters() if not parameter.grad.any()]
    first = "decoder.stages.0.text_attention"  # its query starts at zero
    assert idle == [f"{first}.key_weight", f"{first}.query.weight"]


def test_the_same_file_gives_the_same_folder(paml, converted, weights, tmp_path):
    assert paml("convert-albef", converted / "ALBEF.pth", tmp_path / "again")[0] == 0
    first, second = converted / "model", tmp_path / "again"
    assert file_digest(first / "model.safetensors") == file_digest(second / "model.safetensors")


def test_the_tokenizer_is_berts(paml, tmp_path):
    paper = albef.PAPER
    if not try_to_load_from_cache(paper.text_backbone, "vocab.txt", revision=paper.text_revision):
        pytest.skip("needs bert-base-uncased's vocabulary in the Hub cache")
    torch.save(albef_weights(False, NARROW, BERT_WORDS), tmp_path / "mscoco.pth")
    assert paml("convert-albef", tmp_path / "mscoco.pth", tmp_path / "model")[0] == 0
    assert load_model(tmp_path / "model")[1].tokenize(["The dog"]) == [[101, 1996, 3899, 102]]


def refusal(paml, file):
    status, out, err = paml("convert-albef", file, file.parent / "model")
    assert (status, out) == (1, "")
    assert err.startswith(f"error: {file}: ") and err.count("\n") == 1
    assert not (file.parent / "model").exists()
    return err


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("text_decoder.bias", torch.zeros(1), "unknown: text_decoder.bias"),
        ("visual_encoder.blocks.12.norm1.bias", torch.zeros(NARROW), "unknown: visual_encoder.bl"),
        ("visual_encoder.blocks.3.attn.qkv.bias", None, "missing: visual_encoder.blocks.3.attn"),
        ("text_encoder.encoder.layer.5.attention.self.key.bias", None, "missing: text_encoder"),
        ("visual_encoder.norm.bias", torch.zeros(5), "visual_encoder.norm.bias is [5], not [24]"),
        ("visual_encoder.pos_embed", torch.zeros(1, 200, NARROW), "a square grid"),
        ("visual_encoder.pos_embed", None, "not an ALBEF checkpoint"),
        ("text_encoder.bert.embeddings.LayerNorm.bias", torch.zeros(NARROW), "two text encoders"),
        ("temp", "warm", "not tensors: temp"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(paml, weights, tmp_path, name, value, message):
    if value is None:
        del weights[name]
    else:
        weights[name] = value
    torch.save(weights, tmp_path / "odd.pth")
    assert message in refusal(paml, tmp_path / "odd.pth")


def test_pickled_code_is_refused_and_not_run(paml, weights, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": weights, "config": MakesAFolder()}, tmp_path / "code.pth")
    assert "mkdir" in refusal(paml, tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()


def test_other_files_get_one_line(paml, converted, tmp_path):
    (tmp_path / "cut.pth").write_bytes((converted / "ALBEF.pth").read_bytes()[:50_000])
    (tmp_path / "page.pth").write_text("<html>Not found</html>")
    (tmp_path / "empty.pth").touch()
    for name in ("cut.pth", "page.pth", "empty.pth"):
        assert "damaged" in refusal(paml, tmp_path / name)
    torch.save([torch.zeros(1)], tmp_path / "list.pth")
    assert "not an ALBEF checkpoint" in refusal(paml, tmp_path / "list.pth")
    assert "No such file" in refusal(paml, tmp_path / "absent.pth")
