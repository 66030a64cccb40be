"""Whole runs of the training script, in this process."""

import json
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from modeling_paml.grid_decoder import GridDecoder
from paml import Grounder
from paml.core.digests import weights_digest
from paml.core.provenance import Training
from paml.core.results import read_results
from paml.grounding.loading import load_model
from paml.grounding.results import RESULT_TYPES
from paml.grounding.training.batches import Batcher
from support import ROOT, squares, write_squares
from train_accelerate import Run, main


def checkpoint(folder):
    return load_file(folder / "checkpoint.safetensors")


def last_line(text):
    return text.splitlines()[-1]


def interrupt_at(step, monkeypatch, number=signal.SIGINT):
    take_step = Run.take_step

    def interrupted(run, *arguments):
        if run.state.step + 1 == step:
            signal.raise_signal(number)
        return take_step(run, *arguments)

    monkeypatch.setattr(Run, "take_step", interrupted)


def test_fine_tuning_learns_and_keeps_its_best_model(train, paml, tmp_path):
    data = write_squares(tmp_path / "train", range(120))
    held_out = write_squares(tmp_path / "val", range(200, 230))
    flags = "--learning-rate", 5e-3, "--epochs", 12, "--tracker", "tensorboard"
    status, out, err = train("--val-data", held_out, *flags, data=data)
    before, after = map(float, re.findall(r"Acc@0.5 ([\d.]+)%", out))
    assert status == 0 and after > before + 25
    assert after == max(map(float, re.findall(r"Step [1-9]\d*: Acc@0.5 ([\d.]+)%", err)))

    _, out, _ = paml("evaluate", "--model", tmp_path / "run", "--data", held_out, "--json")
    assert json.loads(out)["accuracy"] == pytest.approx(after, abs=2.1)  # one phrase in 50
    assert Training.read(tmp_path / "run").validation_score == pytest.approx(after, abs=0.01)
    assert not any(str(tmp_path.parent) in f.read_text() for f in (tmp_path / "run").glob("*.json"))

    events = EventAccumulator(str(tmp_path / "run" / "logs")).Reload()
    assert len(events.Scalars("train/loss")) == 180
    assert events.Scalars("val/prototypes_used")[-1].value > 0.5


def test_a_coarse_start_trains_on_a_quarter_of_the_cells_and_validates_on_all(train, monkeypatch):
    seen, forward = [], GridDecoder.forward

    def spy(decoder, keys, *others):
        seen.append((decoder.training, keys.shape[1]))
        return forward(decoder, keys, *others)

    monkeypatch.setattr(GridDecoder, "forward", spy)
    assert train("--max-steps", 10, "--coarse", 0.7)[0] == 0
    assert [cells for training, cells in seen if training] == [4] * 7 + [16] * 3
    assert {cells for training, cells in seen if not training} == {16}


def test_init_and_data_are_the_only_flags_needed(
    tiny_folder, boxes_file, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["--init", str(tiny_folder), "--data", str(boxes_file)]) == 0
    assert re.search(r"on 5 photos\nBefore: .*\nAfter: ", capsys.readouterr().out)
    tuned, start = load_model("runs/boxes")[0].state_dict(), load_model(tiny_folder)[0].state_dict()
    assert all(torch.equal(tuned[name], start[name]) == ("backbone" in name) for name in start)


def test_corpora_mix_and_shared_photos_are_counted(train, boxes_file, tmp_path):
    other = write_squares(tmp_path / "other", range(100, 104), "other.jsonl")
    validation = write_squares(tmp_path / "val", [1, 2, 101, 300])
    _, _, err = train("--data", other, "--val-data", validation, "--max-steps", 1)
    assert "3 of the 4 photos" in err
    assert [entry.description for entry in Training.read(tmp_path / "run").data] == [
        "boxes.jsonl: 41 phrases on 25 photos",
        "other.jsonl: 7 phrases on 4 photos",
    ]


def test_the_splits_to_train_and_validate_on_can_be_named(train, tmp_path):
    data = write_squares(tmp_path / "data", range(6))
    rows = map(json.loads, data.read_text().splitlines())
    rows = [row | {"split": "test" if row["image"] == "0.png" else "val"} for row in rows]
    data.write_text("\n".join(map(json.dumps, rows)))
    assert train("--split", "val", "--val-split", "test", "--max-steps", 1, data=data)[0] == 0
    record = Training.read(tmp_path / "run")
    assert re.fullmatch(r"boxes.jsonl val: .* on 5 photos", record.data[0].description)
    assert re.fullmatch(r"boxes.jsonl test: .* on 1 photo", record.validation_data)


def test_a_bad_row_is_named_before_anything_is_written(train, tmp_path):
    squares(0)[0].save(tmp_path / "a.png")
    rows = [{"image": "a.png", "phrase": "dog", "box": [0, 0, x, 9]} for x in (9, 8, 7, 0, 6)]
    (tmp_path / "bad.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, _, err = train(data=tmp_path / "bad.jsonl")
    assert status == 1 and re.search(r"bad\.jsonl, \w+ 4", last_line(err))
    assert not (tmp_path / "run").exists()


def test_accumulation_gives_the_whole_batchs_step(train, tmp_path):
    flags = "--max-steps", 3, "--set", "use_prototypes=false"  # the bank moves once a pass
    train(*flags)
    train(*flags, "--gradient-accumulation-steps", 3, "--gradient-checkpointing", output="parts")
    assert_close(checkpoint(tmp_path / "parts"), checkpoint(tmp_path / "run"), atol=2e-5, rtol=1e-3)


def test_bf16_trains_and_keeps_weights_and_bank_in_fp32(train, tmp_path):
    flags = "--max-steps", 3, "--backbone-learning-rate", 1e-4
    assert train(*flags, "--mixed-precision", "bf16")[0] == train(*flags, output="plain")[0] == 0
    mixed, plain = checkpoint(tmp_path / "run"), checkpoint(tmp_path / "plain")
    assert {tensor.dtype for tensor in mixed.values()} == {torch.float32}
    assert (
        0 < (mixed["model/decoder.norm.bias"] - plain["model/decoder.norm.bias"]).abs().max() < 0.01
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_fp16_trains_and_resumes_with_its_scale(train, tmp_path):
    assert train("--max-steps", 20, "--mixed-precision", "fp16")[0] == 0
    assert train("--max-steps", 30, "--mixed-precision", "fp16", "--resume")[0] == 0
    assert all(tensor.isfinite().all() for tensor in checkpoint(tmp_path / "run").values())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_resuming_mid_epoch_is_exact(train, tmp_path, monkeypatch, number):
    flags = ["--max-steps", 8, "--muon", "--augment", "--backbone-learning-rate", 1e-4]
    flags += ["--set", "attention_dropout=0.2", "--frozen-epochs", 12]
    train(*flags, output="unbroken")
    interrupt_at(4, monkeypatch, number)
    status, _, err = train(*flags)
    assert status == 128 + number and "Saved after step 4" in err
    assert train("--resume")[0] == 0
    assert_close(checkpoint(tmp_path / "run"), checkpoint(tmp_path / "unbroken"), atol=0, rtol=0)


def test_a_folder_in_use_is_refused_and_left_alone(train, tiny_folder, tmp_path):
    train("--max-steps", 2)
    shutil.copytree(tiny_folder, tmp_path / "model")
    other = write_squares(tmp_path / "other", range(9))
    files = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    for (status, _, err), cause in [
        (train(), "already holds a run. Pass --resume"),
        (train("--resume", output="model"), "holds files, and no run"),
        (train("--resume", "--batch-size", 4), "its run had batch_size 8, not 4"),
        (train("--resume", data=other), "other training rows"),
    ]:
        assert status == 1 and cause in last_line(err)
    assert files == {path: path.read_bytes() for path in tmp_path.glob("*/*")}


def test_a_finished_run_can_be_made_longer(train, tmp_path):
    train("--max-steps", 2)
    status, _, err = train("--resume", "--max-steps", 5)
    assert status == 0 and "Resuming after step 2" in err
    assert checkpoint(tmp_path / "run")["optimizer/decoder.first_query/step"] == 5


def test_a_stopped_run_can_be_cut_short(train, tmp_path, monkeypatch):
    interrupt_at(2, monkeypatch)
    train("--max-steps", 500)
    assert train("--resume", "--epochs", 0.1)[0] == 0
    assert Training.read(tmp_path / "run").step == 2


def test_a_checkpoint_of_format_1_resumes(train, tmp_path):
    """Every release must pass this. Never write the stored files again."""
    stored = ROOT / "tests" / "stored" / "format-1"
    (tmp_path / "run").mkdir()
    shutil.copy(stored / "checkpoint.safetensors", tmp_path / "run")
    status, _, err = train("--resume", "--max-steps", 41, data=stored / "boxes.jsonl", init=stored)
    assert status == 0 and "Resuming after step 40" in err
    assert checkpoint(tmp_path / "run")["optimizer/decoder.first_query/step"] == 41
    assert Training.read(stored).total_steps == 40
    assert read_results(stored, weights_digest(load_model(stored)[0]), RESULT_TYPES)[0].count == 8


def test_a_full_disk_is_an_error_and_the_last_checkpoint_still_loads(train, tmp_path):
    train("--max-steps", 2)
    files = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        status, _, err = train("--resume", "--max-steps", 4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "could not be written" in last_line(err)
    assert files == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    assert train("--resume", "--max-steps", 4)[0] == 0


def test_a_loss_that_is_not_finite_names_its_rows_and_spoils_nothing(train, tmp_path, monkeypatch):
    prepare = Batcher.__call__

    def spoil_one_photo(batcher, samples):
        inputs = prepare(batcher, samples)
        for place, sample in enumerate(samples):
            if batcher.rows.images[sample.rows[0]].endswith("/4.png"):
                inputs["photo_features"][place] = torch.nan
        return inputs

    monkeypatch.setattr(Batcher, "__call__", spoil_one_photo)
    validation = write_squares(tmp_path / "val", [50])
    status, _, err = train("--save-every", 1, "--batch-size", 4, "--val-data", validation)
    assert status == 1 and "loss is not finite" in last_line(err)
    assert sorted(re.findall(r"boxes\.jsonl, \w+ (\d+)", last_line(err))) == ["7", "8"]
    assert all(tensor.isfinite().all() for tensor in checkpoint(tmp_path / "run").values())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gradient-accumulation-steps", 9], "Raise --batch-size"),
        (["--set", "num_stages=3"], "missing: decoder.stages.2"),
        (["--set", "stages=3"], "no setting 'stages'"),
        (["--tracker", "nothing"], "nothing"),
        (["--device", "cpu", "--mixed-precision", "fp16"], "fp16"),
    ],
)
def test_what_cannot_run_is_refused(train, flags, cause):
    status, _, err = train(*flags)
    assert status == 1 and cause in last_line(err)


@pytest.mark.parametrize("flags", [["--muon"], ["--augment"]])
def test_rows_with_no_target_lower_their_phrases_score(train, tmp_path, flags):
    data = write_squares(tmp_path / "data", range(30))
    absent = [
        {"image": f"{n}.png", "phrase": "dog", "box": None, "no_target": True} for n in range(30)
    ]
    data.write_text(data.read_text() + "\n".join(map(json.dumps, absent)))
    status, _, _ = train(
        "--learning-rate", 5e-3, "--epochs", 50, "--validations", 1, *flags, data=data
    )
    ground, (photo, boxes) = Grounder.load(tmp_path / "run"), squares(77)
    dog, *present = (found["score"] for found in ground(photo, ["dog", *boxes]))
    assert status == 0 and dog < 0.1 and dog < min(present) / 2
    assert ground.model.scorer.calibration.tolist() != [1, 0]


def test_generated_rows_are_trained_on_and_never_validated_on(train, tmp_path):
    _, _, err = train("--expressions", 4, "--max-steps", 1)
    record = Training.read(tmp_path / "run")
    assert record.data[1].description.startswith("phrases generated from boxes.jsonl")
    assert "generated" not in record.validation_data and "also in the training data" not in err


HOLDER = """
import sys
from paml.core.outputs import claim
with claim([sys.argv[1]]):
    print(flush=True)
    input()
"""


def test_an_output_is_refused_while_another_process_has_it_and_not_after_a_kill(train, tmp_path):
    command = sys.executable, "-c", HOLDER, tmp_path / "run"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        status, _, err = train("--max-steps", 1, "--resume")
        holder.kill()
    assert status == 1 and "another process is writing it" in err
    assert train("--max-steps", 1)[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_an_input_is_never_the_output(train, tmp_path, boxes_file):
    assert train("--max-steps", 1)[0] == 0
    (tmp_path / "link").symlink_to(run := tmp_path / "run")
    before = (run / "model.safetensors").read_bytes()
    for output in "run", "new/../run", "link", boxes_file, boxes_file.parent:
        status, _, err = train("--resume", "--max-steps", 2, init=run, output=output)
        assert status == 1 and "one of the inputs" in err
    assert (run / "model.safetensors").read_bytes() == before
