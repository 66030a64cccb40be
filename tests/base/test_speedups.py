"""What makes base fast gives what the plain way gives."""

import copy
import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

from modeling_paml import fast_linear
from paml import Grounder
from paml.core import downloads
from paml.grounding.evaluation.overlap import box_ious
from paml.grounding.onnx import built_in, quantization, weightless
from paml.grounding.onnx.smoothing import smooth
from paml.grounding.phrase_cache import PhraseCache
from paml.processing.suppression import BLOCK, suppress
from support import ROOT, near, squares, write_squares

PHOTO = squares(4, (200, 120))[0]
STORED = ROOT / "tests" / "stored"


def test_the_cache_embeds_a_phrase_once_and_forgets_the_least_recent():
    cache, embedded = PhraseCache(size=2), []

    def recall(*phrases):
        return cache.recall(phrases, lambda new: embedded.append(new) or map(sum, new))

    assert recall([1, 2], [5], [1, 2]) == [3, 5, 3]
    assert recall([5]) == [5] and recall([7]) == [7] and recall([5], [1, 2]) == [5, 3]
    assert recall([8], [9], [10]) == [8, 9, 10]  # more than it keeps
    assert embedded[:4] == [[(5,), (1, 2)], [], [(7,)], [(1, 2)]]


def test_a_phrase_is_encoded_once_for_all_photos_and_gives_the_same_boxes(tiny_base_folder):
    ground, passes = Grounder.load(tiny_base_folder, "cpu"), []
    ground.model.encoder.text_backbone.register_forward_hook(
        lambda module, inputs, output: passes.append(len(output.last_hidden_state))
    )
    phrases, other = ["dog", "the red square on the left"], squares(5)[0]
    ground(other, phrases[:1])
    ground(other, phrases)
    found = ground(PHOTO, phrases)
    assert passes == [1, 1]
    outputs = ground.model(**ground.processor(PHOTO, phrases))
    [plain] = ground.processor.post_process_grounded_object_detection(outputs)
    expected = torch.column_stack([plain["boxes"], plain["scores"]]).detach()
    np.testing.assert_allclose([[*r["box"], r["score"]] for r in found], expected, atol=1e-3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_gives_the_same_boxes(tiny_base_folder, monkeypatch):
    def ground_with(is_preferred):
        monkeypatch.setattr(fast_linear, "prefers_onednn", lambda: is_preferred)
        ground = Grounder.load(tiny_base_folder, "cpu")
        with torch.profiler.profile() as profile:
            found = ground(PHOTO, ["dog", "the red square on the left"], 0)
        assert ("aten::mkldnn_linear" in {each.name for each in profile.events()}) == is_preferred
        return [[*row["box"], row["score"]] for row in found]

    np.testing.assert_allclose(ground_with(True), ground_with(False), atol=1e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(0, 4 * BLOCK), st.sampled_from([0.3, 0.5, 0.8]))
def test_suppression_in_blocks_is_suppression_box_by_box(seed, count, most_iou):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 50, (count, 2))
    boxes, order = np.hstack([corners, corners + 30]), rng.permutation(count)
    kept = []
    for n in order:
        if not kept or box_ious(boxes[kept], boxes[n], [99, 99]).max() <= most_iou:
            kept.append(n)
    assert suppress(boxes, order, most_iou).tolist() == kept


@torch.no_grad()
def test_smoothing_tames_a_loud_channel_and_changes_no_output(tiny_base_folder):
    detector = Grounder.load(tiny_base_folder, "cpu").model.encoder.detector
    tower = detector.towers.vision_model
    norm, pixels = tower.encoder.layers[0].layer_norm1, torch.randn(1, 3, 32, 32)
    norm.weight[3] *= 100
    before = copy.deepcopy(tower)
    factors = smooth(detector, lambda: tower(pixels, True))
    own = factors["owlvit.vision_model.encoder.layers.0.layer_norm1.weight"]
    torch.testing.assert_close(norm.weight, own * before.encoder.layers[0].layer_norm1.weight)
    assert norm.weight[3].abs() < 20 * norm.weight.abs().median()
    other = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(tower(other, True)[0], before(other, True)[0], atol=1e-3, rtol=0)


def test_rounded_weights_are_near_and_no_pair_can_overflow_avx2s_sums():
    weight = np.random.default_rng(0).normal(size=(65, 40)).astype(np.float32)
    values, scales = quantization.round_columns(weight)
    assert (np.abs(values * scales - weight) <= 0.5001 * scales).all()
    pairs = values[:-1:2].astype(int) + values[1::2]
    assert 250 * 120 < 255 * np.abs(pairs).max() < 2**15


@pytest.mark.parametrize("by_row", [False, True])
def test_an_int8_product_is_near_the_exact_one(by_row):
    rng = np.random.default_rng(0)
    weight, rows = (rng.normal(size=size).astype(np.float32) for size in ((768, 128), (5, 768)))
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, None]) for n in "xy")
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph(
        [product], "product", [x], [y], [numpy_helper.from_array(weight, "w")]
    )
    quantization.quantize(graph, by_row=by_row)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.checker.check_model(model)
    assert model.ByteSize() < 0.3 * weight.nbytes
    session = onnxruntime.InferenceSession(model.SerializeToString())
    [found], [beside_a_loud_one] = (
        session.run(None, {"x": each}) for each in (rows, np.vstack([rows, 50 * rows[:1]]))
    )
    assert np.linalg.norm(found - rows @ weight) < 0.025 * np.linalg.norm(rows @ weight)
    assert np.array_equal(beside_a_loud_one[:5], found) == by_row


def test_a_graph_gets_back_the_weights_that_were_taken_out(tmp_path):
    square, half, own = np.random.default_rng(0).normal(size=(3, 16, 16)).astype(np.float32)
    save_file({"square": square, "half": half.astype(np.float16)}, path := tmp_path / "weights")
    values = [square.T, half.astype(np.float16).astype(np.float32).ravel(), own]
    graph = helper.make_graph([], "weights", [], [], map(numpy_helper.from_array, values))
    weightless.take_out_weights(graph, {"file": path})
    assert own.nbytes < graph.ByteSize() < 1.3 * own.nbytes
    weightless.put_in_weights(graph, {"file": path}, {"square": np.arange(16)})
    values[0] = (square * np.arange(16, dtype=np.float32)).T
    for weight, expected in zip(graph.initializer, values, strict=True):
        np.testing.assert_allclose(numpy_helper.to_array(weight), expected, rtol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 7, 50])
def test_workers_share_an_exports_phrases_and_change_no_box(monkeypatch, count):
    phrases = [" ".join(["a", *["red"] * (n % 5), "square", *"a" * (n // 5)]) for n in range(count)]
    found = []
    for workers in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(workers))
        ground = Grounder.load(STORED / "onnx-4")
        assert ground.backend.workers == workers
        rows = ground(STORED / "base-2" / "0.png", phrases)
        found.append([[*row["box"], row["score"]] for row in rows])
    np.testing.assert_allclose(*found, atol=1e-3)


def test_an_export_of_format_4_gives_its_stored_instances():
    """Every release must pass this. Never write the stored files again."""
    expected = json.loads((STORED / "base-2" / "expected.json").read_text())
    phrases = list(dict.fromkeys(row["phrase"] for row in expected))
    found = Grounder.load(STORED / "onnx-4")(STORED / "base-2" / "0.png", phrases, 0, True)
    assert found == near(expected)


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """A stored export stands in for the real one, which `test_base_int8.py` makes."""
    made = []

    def build(folder, traced):
        made.append(traced)
        shutil.copytree(STORED / "onnx-4", folder, dirs_exist_ok=True)

    monkeypatch.setenv("PAML_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(built_in, "build", build)
    monkeypatch.setattr(built_in, "FILES", [n for n in built_in.FILES if n != "estimates.onnx"])
    return made


def test_base_int8_is_built_on_first_use_and_again_if_a_file_goes(paml, builds, tmp_path):
    command = "ground", "example", "dog", "--model", "base-int8"
    first, second = paml(*command), paml(*command)
    assert first[:2] == second[:2] and "Building base-int8" in first[2] and not second[2]
    assert builds == [downloads.BASE_GRAPHS]
    (downloads.locate("base-int8") / built_in.FILES[0]).unlink()
    assert paml(*command)[:2] == first[:2] and len(builds) == 2


def test_other_weights_get_another_base_int8(monkeypatch):
    own = downloads.locate("base-int8")
    monkeypatch.setattr(downloads, "BASE", downloads.SMALL)
    assert downloads.locate("base-int8") != own


def test_base_int8_is_evaluated_but_not_trained_or_exported(paml, builds, tmp_path):
    assert downloads.records_of("base-int8") == downloads.BASE
    status, _, err = paml("export", tmp_path / "out", "--model", "base-int8")
    assert status == 1 and "can only be run" in err and not builds
    flags = "--data", write_squares(tmp_path, range(2)), "--json", "--model", "base-int8"
    assert json.loads(paml("evaluate", *flags)[1])["count"] > 0
    assert not (downloads.locate("base-int8") / "results.json").exists()


def test_base_int8_names_its_missing_extra(paml, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PAML_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(SystemExit):
        paml("ground", "example", "dog", "--model", "base-int8")
    assert '".[onnx]"' in capsys.readouterr().err
