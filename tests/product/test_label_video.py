"""`paml label` on a video: its rows, a run that is killed, and the copy with the boxes drawn."""

import shutil
import signal

import av
import numpy as np
import pytest
from full_disk import full_disk
from labelling import KILLED, rows_of
from PIL import ImageColor
from videos import SOUND_RATE, scene, spoil, write_video

from paml import Grounder, PamlError, load_corpus
from paml.apps.drawing import colour_of
from support import ROOT, free_port, run_python

STORED = ROOT / "tests" / "stored"
PHRASES = ["the red square", "dog"]
TIMES = [0, 30, 70, 100, 400, 410, 450, 500]  # ms


@pytest.fixture
def clip(tmp_path):
    """As from a phone that was held upright: on its side, and with a variable frame rate."""
    photos = [scene(number).rotate(90, expand=True) for number in range(len(TIMES))]
    return write_video(tmp_path / "clip.mp4", photos, [2000 + ms for ms in TIMES], turn=(-90,))


@pytest.fixture
def label(paml, clip, tiny_folder, tmp_path):
    def run(*flags, out="boxes.jsonl", source=clip, phrases=PHRASES, model=tiny_folder):
        return paml("label", source, *phrases, "--model", model, "--out", tmp_path / out, *flags)

    return run


def upright_photos(clip):
    with av.open(clip) as container:
        return [frame.to_image().rotate(-90, expand=True) for frame in container.decode(video=0)]


def assert_rows(path, expected):
    """expected: by a frame's number, what `Grounder` gives."""
    assert [(r["frame"], r["time"], r["phrase"], r["box"]) for r in rows_of(path)] == [
        (number, TIMES[number] / 1000, row["phrase"], pytest.approx(row["box"], abs=0.02))
        for number, found in expected.items()
        for row in found
    ]


def test_a_killed_run_on_a_rotated_video_gives_every_frame_once_and_upright(
    label, clip, tiny_folder, tmp_path, encoded
):
    out = tmp_path / "boxes.jsonl"
    flags = "--model", tiny_folder, "--batch-size", 2, "--out", out
    killed = run_python("-c", KILLED, "label", clip, *PHRASES, *flags, check=False)
    assert killed.returncode == -signal.SIGKILL and not out.exists()

    status, printed, err = label()
    assert status == 0 and "16 model-labelled boxes on 8 frames\n" in printed
    assert "3 of 8 frames are done already" in err and "8/8" in err and len(encoded) == 5
    ground, photos = Grounder.load(tiny_folder), upright_photos(clip)
    assert_rows(out, {number: ground(photo, PHRASES) for number, photo in enumerate(photos)})


def test_another_step_or_threshold_reuses_frames_and_a_changed_video_does_not(
    label, clip, tmp_path, encoded
):
    def frames():
        return [row["frame"] for row in rows_of(tmp_path / "boxes.jsonl")[::2]]

    assert "on 3 frames" in label("--every", 3)[1] and frames() == [0, 3, 6]
    assert label("--every", 2)[0] == 0 and frames() == [0, 2, 4, 6] and len(encoded) == 5
    assert "0 model-labelled boxes on 4" in label("--every", 2, "--threshold", 1)[1]
    assert len(encoded) == 5
    assert "another folder or video" in label(source=shutil.copy(clip, tmp_path / "b.mp4"))[2]
    write_video(clip, [scene(9)] * 2)
    assert label()[0] == 0 and frames() == [0, 1] and len(encoded) == 7


def test_a_detector_gives_its_classes_at_a_size_and_with_tiles(label, clip, tmp_path):
    model, flags = STORED / "detector-4", ("--size", 40, "--tiles", "--threshold", 0)
    assert label(*flags, "--every", 7, phrases=[], model=model)[0] == 0
    ground, photos = Grounder.load(model, size=40, tiles=True), upright_photos(clip)
    assert_rows(tmp_path / "boxes.jsonl", {n: ground(photos[n], threshold=0) for n in (0, 7)})


def test_two_processes_share_the_frames(label, clip, tiny_folder, tmp_path):
    label("--batch-size", 3)
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    launcher += ["--main_process_port", free_port(), "-m", "paml", "label", clip, *PHRASES]
    flags = "--model", tiny_folder, "--batch-size", 3, "--out", tmp_path / "two.jsonl"
    done = run_python(*launcher, *flags, "--device", "cpu", "--draw", tmp_path / "two.mp4")
    assert done.stdout.count("on 8 frames") == 1 and len(upright_photos(tmp_path / "two.mp4")) == 8
    parts = (tmp_path / ".two.jsonl.progress").glob("*.jsonl")
    assert sorted(len(rows_of(part)) for part in parts) == [3, 5]
    assert rows_of(tmp_path / "two.jsonl") == rows_of(tmp_path / "boxes.jsonl")


def test_the_copy_is_upright_h264_with_the_boxes_times_and_sound(label, tmp_path):
    photos = [scene(number, (301, 401)).rotate(90, expand=True) for number in range(len(TIMES))]
    settings = {"turn": (-90,), "sound": "aac", "pix_fmt": "yuv444p"}
    source = write_video(tmp_path / "odd.mp4", photos, TIMES, **settings)
    copy = tmp_path / "new" / "drawn.mp4"
    assert label("--every", 3, "--draw", copy, source=source, phrases=["dog"])[0] == 0

    with av.open(copy) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) >= SOUND_RATE
    with av.open(copy) as container:
        stream = container.streams.video[0]
        assert (stream.codec.name, stream.pix_fmt) == ("h264", "yuv420p")
        frames = list(container.decode(stream))
    assert [1000 * frame.time for frame in frames] == pytest.approx(TIMES)
    rows = rows_of(tmp_path / "boxes.jsonl")
    for number, frame in enumerate(frames):
        pixels = np.asarray(frame.to_image(), int)
        assert pixels.shape == (402, 302, 3) and frame.rotation == 0
        assert np.median(np.abs(pixels[:401, :301] - scene(number, (301, 401)))) <= 2
        x0, _, x1, y1 = map(int, rows[number // 3]["box"])
        line = pixels[y1 - 1 : y1 + 1, x0:x1] - ImageColor.getrgb(colour_of("dog"))
        assert np.median(np.abs(line).max(-1).min(0)) < 70


def test_the_copy_keeps_one_size_when_the_frames_change_theirs(label, tmp_path):
    source, copy = tmp_path / "joined.mpg", tmp_path / "drawn.mp4"
    clips = ([scene(0, size)] * 3 for size in ((96, 64), (64, 96)))
    source.write_bytes(
        b"".join(write_video(source, c, codec="mpeg2video").read_bytes() for c in clips)
    )
    assert label("--draw", copy, source=source)[0] == 0
    with av.open(copy) as container:
        first, *_, last = (frame.to_image() for frame in container.decode(video=0))
    assert first.size == last.size == (400, 268) and max(last.getpixel((20, 130))) < 9


def test_frames_that_cannot_be_decoded_are_reported_and_the_rest_labelled(label, tmp_path):
    source = write_video(tmp_path / "a.mp4", [scene(n) for n in range(9)], gop_size=1, sound="aac")
    status, out, err = label("--draw", tmp_path / "b.mp4", source=spoil(source, [0, 4, 5, 8]))
    assert status == 0 and "on 5 frames, 4 unreadable\n" in out
    assert err.count("unreadable: ") == 3 and "a.mp4: frames 4 to 5, at 0." in err
    assert [row["frame"] for row in rows_of(tmp_path / "boxes.jsonl")[::2]] == [1, 2, 3, 6, 7]
    assert len(upright_photos(tmp_path / "b.mp4")) == 5


def test_a_copy_whose_last_byte_does_not_fit_leaves_the_earlier_one(label, tmp_path):
    label("--draw", copy := tmp_path / "drawn.mp4")
    whole = copy.read_bytes()
    with full_disk(len(whole) - 1):
        status, _, err = label("--draw", copy)
    assert status == 1 and "drawn.mp4: " in err.splitlines()[-1] and copy.read_bytes() == whole


def test_what_cannot_run_gets_one_line_and_writes_nothing(label, clip, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:900])
    scene(0).save(tmp_path / "photo.jpg")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for (status, _, err), cause in [
        (label(out="boxes.json"), "are JSON Lines"),
        (label("--format", "yolo"), "are JSON Lines"),
        (label("--draw", tmp_path / "boxes.gif"), "ends in .mp4"),
        (label("--draw", clip), "one of the inputs"),
        (label("--format", "jsonl", out=clip.name), "one of the inputs"),
        (label(source=tmp_path / "cut.mp4"), "cut.mp4: truncated"),
        (label(source=tmp_path / "photo.jpg"), "photo.jpg: this is a photo"),
        (label(source=tmp_path / "none.mp4"), "no such folder or video"),
    ]:
        assert status == 1 and cause in err and err.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_without_pyav_the_extra_is_named(clip):
    script = "import sys; sys.modules['av'] = None; from paml.cli import main; main(sys.argv[1:])"
    arguments = "label", clip, "dog", "--out", clip.with_suffix(".jsonl")
    done = run_python("-c", script, *arguments, check=False)
    assert done.returncode == 1 and done.stderr.endswith('pip install ".[video]"\n')


def test_a_stored_video_run_goes_on(paml, tmp_path, monkeypatch):
    """Every release must pass this. Never write the stored files again."""
    monkeypatch.chdir(shutil.copytree(STORED / "label-video-3", tmp_path / "run"))
    monkeypatch.setattr("paml.apps.label.record.size_and_mtime", lambda _: [0, 0])  # git has none
    expected = rows_of(tmp_path / "run" / "boxes.jsonl")
    flags = "--out", "boxes.jsonl", "--model", STORED / "base-2", "--all"
    status, _, err = paml("label", "clip.mp4", *PHRASES, *flags)
    assert status == 0 and "2 of 3 frames are done already" in err
    rows = rows_of(tmp_path / "run" / "boxes.jsonl")
    assert [row for row in rows if row["frame"] != 1] == expected != rows
    with pytest.raises(PamlError, match="image"):
        load_corpus("boxes.jsonl")
