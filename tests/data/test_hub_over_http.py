"""Captions from a Hub id, by the real `datasets` client, against the loopback Hub."""

import json
import re
from urllib.parse import parse_qs

from hub.loopback_hub import Handler, LoopbackHub, Refusal, Repo, object_id
from pyarrow import Table, parquet

from support import run_python, squares

SCRIPT = """
import sys, datasets, train_accelerate
from paml.cli import main
datasets.config.USE_PARQUET_EXPORT = False  # that service is on another host
model, run = sys.argv[1:]
assert main(["data", "check", "ada/shards", "ada/folder", "--json"]) == 0
print(end="\\f")
flags = ["--init", model, "--output", run, "--max-steps", "1"]
assert train_accelerate.main(["--data", "ada/shards", *flags]) == 0
"""


class DatasetHandler(Handler):
    """A dataset has a model's routes, and its client also asks about folders."""

    def parse_request(self):
        is_valid = super().parse_request()
        self.path = re.sub("^/datasets", "", self.path.replace("/api/datasets/", "/api/models/"))
        if "/paths-info/" in self.path:
            self.command, self.path = "GET", self.path.replace("/paths-info/", "/tree/")
        return is_valid

    def tree(self, repo_id, revision, subfolder):
        files = self.readable(repo_id).files(revision)
        entries = {path.rpartition("/")[0]: {"type": "directory", "oid": "0"} for path in files}
        for path, content in files.items():
            entries[path] = {"type": "file", "size": len(content), "oid": object_id(path, content)}
        folder = (subfolder or "").strip("/")
        if folder not in entries:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        inside = [path for path in entries if path and path.rpartition("/")[0] == folder]
        if self.query.get("recursive") in (["True"], ["true"]):
            inside = [path for path in entries if path != folder and path.startswith(folder)]
        asked = parse_qs(self.body.decode()).get("paths", inside)
        return [entries[path] | {"path": path} for path in asked if path in entries]


def test_captions_are_checked_and_trained_on_by_their_hub_id(tiny_captioner_folder, tmp_path):
    photos, shards = [], {}
    for seed, name in enumerate(
        ["train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"]
    ):
        squares(seed)[0].save(tmp_path / "photo.png")
        photos.append((tmp_path / "photo.png").read_bytes())
        row = {"image": {"bytes": photos[-1], "path": "x.png"}, "caption": ["a dog", "a square"]}
        parquet.write_table(Table.from_pylist([row]), tmp_path / "shard")
        shards[f"data/{name}.parquet"] = (tmp_path / "shard").read_bytes()
    metadata = b"file_name,text\n0.png,a dog\n1.png,a square\n"
    folder = {"train/metadata.csv": metadata, "train/0.png": photos[0], "train/1.png": photos[1]}

    with LoopbackHub() as hub:
        hub.RequestHandlerClass = DatasetHandler
        for name, files in {"ada/shards": shards, "ada/folder": folder}.items():
            hub.repos[name] = Repo()
            hub.repos[name].edit(files)
        env = hub.environment(tmp_path / "home") | {"HF_DATASETS_CACHE": tmp_path / "datasets"}
        done = run_python("-c", SCRIPT, tiny_captioner_folder, tmp_path / "run", env=env)

    checked, trained = done.stdout.split("\f")
    assert [
        (each["name"], each["split"], each["count"], each["photos"])
        for each in json.loads(checked)["corpora"]
    ] == [("ada/shards", "train", 4, 2), ("ada/shards", "val", 2, 1), ("ada/folder", "train", 2, 2)]
    assert "Validation on ada/shards val: 2 captions on 1 photo" in trained
