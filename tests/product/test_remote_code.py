"""An exported folder, in a process that cannot import this project."""

import json
import os
import subprocess
import sys

import pytest

from paml import Grounder
from support import squares

PHRASES = ["the red square", "a dog"]
STRANGER = """
import json, sys

sys.modules.update(dict.fromkeys(["paml", "modeling_paml", "processing", "datasets", "accelerate"]))
from transformers import AutoModel, AutoProcessor, pipeline

source, *phrases = sys.argv[1:]
found = []
for folder in (source, "saved-again"):
    model = AutoModel.from_pretrained(folder, trust_remote_code=True)
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    inputs = processor(images=["photo.png"], text=[phrases], return_tensors="pt")
    [result] = processor.post_process_grounded_object_detection(model(**inputs), 0)
    found.append(result["boxes"].tolist())
    if folder == source:
        pipeline("zero-shot-object-detection", model=model).save_pretrained("saved-again")

ground = pipeline("visual-grounding", model="saved-again", device="cpu", trust_remote_code=True)
found.append([row["box"] for row in ground("photo.png", phrases=phrases, threshold=0)])
detect = pipeline("zero-shot-object-detection", model="saved-again", trust_remote_code=True)
assert len(detect("photo.png", candidate_labels=phrases, threshold=0)) == 2
print(json.dumps(found))
"""


@pytest.mark.parametrize(("name", "fixture"), [("small", "exported"), ("base", "exported_base")])
def test_it_loads_saves_and_loads_again_with_the_same_boxes(name, fixture, request, tmp_path):
    exported = request.getfixturevalue(fixture)
    squares(4, (400, 300))[0].save(tmp_path / "photo.png")
    python = os.environ.get("PAML_BARE_PYTHON", sys.executable)
    result = subprocess.run(
        [python, "-I", "-c", STRANGER, exported, *PHRASES],
        cwd=tmp_path,
        env={**os.environ, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]

    found = json.loads(result.stdout)
    for model in (exported, tmp_path / "saved-again"):
        found.append(
            [row["box"] for row in Grounder.load(model)(tmp_path / "photo.png", PHRASES, 0)]
        )
    expected = [row["box"] for row in Grounder.load(name)(tmp_path / "photo.png", PHRASES, 0)]
    assert found == [[pytest.approx(box, abs=0.01) for box in expected]] * 5
