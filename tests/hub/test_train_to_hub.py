"""Train, evaluate and push, and then load the model by its repository's id in other processes.

PAML_BARE_PYTHON may name the interpreter that loads it: one with only torch, transformers and
Pillow. Without it, this one does, with the project and its extras barred.
"""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import pytest
from card_support import snippet
from huggingface_hub import ModelCard
from loopback_hub import LoopbackHub

from paml import Grounder
from paml.cli import main
from support import run_python, squares, train_in_process, write_squares

REPO_ID = "ada/square-finder.v1"
PHRASES = ["the red square", "the blue square"]
BARRED = [
    *("paml", "modeling_paml", "processing", "train_accelerate", "push_to_hub"),
    *("accelerate", "datasets", "evaluate", "peft", "pandas", "pyarrow"),
    *("scipy", "skimage", "sklearn", "torchvision"),
]
STRANGER = f"""
import json, sys
sys.modules.update(dict.fromkeys({BARRED}))

from PIL import Image
from transformers import AutoModel, AutoProcessor, pipeline

repo_id, phrases, photo = {REPO_ID!r}, {PHRASES}, Image.open("photo.jpg")
model = AutoModel.from_pretrained(repo_id, trust_remote_code=True)
loaded = pipeline("visual-grounding", model=model, device="cpu")
processor = AutoProcessor.from_pretrained(repo_id, trust_remote_code=True)
outputs = model(**processor(images=[photo], text=[phrases], return_tensors="pt"))
(result,) = processor.post_process_grounded_object_detection(outputs)
ground = pipeline("visual-grounding", model=repo_id, device="cpu", trust_remote_code=True)
found = ground("photo.jpg", phrases=phrases)
assert loaded("photo.jpg", phrases=phrases) == found
print(json.dumps([result["boxes"].tolist(), [row["box"] for row in found]]))
"""


@pytest.fixture(scope="module")
def published(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    run, photo = folder / "run", folder / "photo.jpg"
    squares(99)[0].save(photo)
    train, test = write_squares(folder, range(12)), write_squares(folder, range(20, 26), "t.jsonl")
    with LoopbackHub() as hub:
        env = hub.environment(folder / "author")
        options = ["--init", tiny_folder, "--data", train, "--output", run, "--max-steps", 3]
        assert train_in_process(*options) == 0
        with redirect_stdout(io.StringIO()) as printed:
            assert main(["evaluate", "--model", str(run), "--data", str(test), "--json"]) == 0
        run_python("push_to_hub.py", run, REPO_ID, env=env)
        files = hub.repos[REPO_ID].files()
        (folder / "README.md").write_bytes(files["README.md"])
        yield SimpleNamespace(
            hub=hub,
            folder=folder,
            files=files,
            card=ModelCard.load(folder / "README.md"),
            metrics=json.loads(printed.getvalue()),
            boxes=[row["box"] for row in Grounder.load(run, "cpu")(photo, PHRASES)],
        )


def assert_same(boxes, expected):
    assert boxes == [pytest.approx(box, abs=1e-2) for box in expected]


def test_a_stranger_gets_the_same_boxes_and_can_run_the_cards_snippet(published, tmp_path):
    python = os.environ.get("PAML_BARE_PYTHON") or sys.executable
    process = subprocess.run(
        [os.path.abspath(python), "-I", "-c", STRANGER + snippet(published.card.text)],
        cwd=published.folder,
        env=os.environ | published.hub.environment(tmp_path, token=""),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-3000:]
    boxes, *from_snippet = process.stdout.splitlines()
    from_auto_classes, from_pipeline = json.loads(boxes)
    assert_same(from_auto_classes, published.boxes)
    assert_same(from_pipeline, published.boxes)
    assert len(from_snippet) == 2 and from_snippet[1].startswith("the largest object [")


def test_paml_ground_takes_the_repositorys_id(published, tmp_path):
    env = published.hub.environment(tmp_path, token="")
    arguments = [published.folder / "photo.jpg", *PHRASES, "--json", "--device", "cpu"]
    process = run_python("-m", "paml", "ground", *arguments, "--model", REPO_ID, env=env)
    assert_same([row["box"] for row in json.loads(process.stdout)], published.boxes)


def test_the_cards_results_are_those_that_evaluate_printed(published):
    results, metrics = published.card.data.eval_results, published.metrics
    printed = {name: metrics[name] for name in ("accuracy", "accuracy_75", "mean_iou")}
    assert {each.metric_type: each.metric_value for each in results} == printed
    assert {each.dataset_name for each in results} == {metrics["description"]}


def test_the_card_tells_of_the_run(published):
    assert "boxes.jsonl" in published.card.text and " of 3. " in published.card.text


def test_no_training_state_and_no_local_path_went_up(published):
    assert (published.folder / "run" / "checkpoint.safetensors").exists()
    assert not [name for name in published.files if "checkpoint" in name or "/" in name]
    for name, content in published.files.items():
        assert str(published.folder.parent).encode() not in content, name
