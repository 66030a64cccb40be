"""Whatever is wrong with a file in a model's folder, one line names that file."""

import json
import shutil

import pytest

from paml import PamlError
from paml.core.files import read_json
from paml.core.provenance import Training
from paml.core.results import read_results
from paml.grounding.results import RESULT_TYPES
from paml.kinds import kind_of
from support import ROOT

DAMAGE = {
    "empty": b"",
    "cut": b'{"a": [1',
    "list": b"[]",
    "null": b"null",
    "binary": b"\xff\xfe\xfa\x00\x01",
    "deep": b'{"a":' * 2000 + b"1" + b"}" * 2000,
    "long": b'{"a": ' + b"9" * 5000 + b"}",
}
SETTINGS = ("config.json", "processor_config.json", "tokenizer.json", "tokenizer_config.json")
FILES = (*SETTINGS, "model.safetensors", "training.json", "results.json")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests" / "stored" / "base-2", tmp_path / "model")


def assert_named(folder, name):
    digest = read_json(ROOT / "tests/stored/base-2/results.json")["weights"]
    with pytest.raises(PamlError) as caught:
        Training.read(folder)
        read_results(folder, digest, RESULT_TYPES)
        kind_of(folder).load(folder)
    assert name in str(caught.value).replace(f"_{name}", "") and str(folder) in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named(folder, name):
    for content in DAMAGE.values():
        (folder / name).write_bytes(content)
        assert_named(folder, name)


@pytest.mark.parametrize("name", [name for name in FILES if name != "tokenizer_config.json"])
def test_an_empty_object_is_named(folder, name):
    (folder / name).write_text("{}")
    assert_named(folder, name)


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("config.json", ["hidden_size"], "wide"),
        ("config.json", ["num_attention_heads"], 0),
        ("config.json", ["intermediate_size"], -1),
        ("config.json", ["num_prototypes"], 13),
        ("config.json", ["vision_config"], {"width": 1}),
        ("config.json", ["text_config", "hidden_size"], []),
        ("processor_config.json", ["image_processor"], []),
        ("processor_config.json", ["image_processor"], {}),
        ("processor_config.json", ["image_processor", "image_size"], "32"),
        ("processor_config.json", ["image_processor", "image_std"], [1, 0, 1]),
        ("processor_config.json", ["image_processor", "do_pad"], "false"),
        ("processor_config.json", ["image_processor", "image_mean"], [0, float("nan"), 0]),
        ("processor_config.json", ["max_length"], None),
        ("processor_config.json", ["max_length"], 2**40),
        ("tokenizer.json", ["model"], 3),
        ("tokenizer_config.json", ["pad_token"], 3),
        ("tokenizer_config.json", ["model_max_length"], "long"),
        ("training.json", ["data"], 3),
        ("results.json", ["results", 0, "split"], ["val"]),
        ("results.json", ["results", 0, "per_class"], []),
    ],
)
def test_a_wrongly_shaped_value_is_named(folder, name, keys, value):
    inner = whole = json.loads((folder / name).read_text("utf-8"))
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    (folder / name).write_text(json.dumps(whole))
    assert_named(folder, name)


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "results.json"])
@pytest.mark.parametrize("depth", [600, 100_000], ids=["which parses", "which does not"])
def test_deep_json_gets_one_line(paml, folder, tmp_path, name, depth):
    start = (folder / name).read_text("utf-8").rstrip().removesuffix("}")
    (folder / name).write_text(start + ', "extra": ' + "[" * depth + "]" * depth + "}", "utf-8")
    status, _, err = paml("export", tmp_path / "out", "--model", folder)
    assert status == 1 and err.count("\n") == 1 and name in err and str(folder) in err
