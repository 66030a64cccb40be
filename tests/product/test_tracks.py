"""Track ids, from `paml label --track` and from `Tracker`, on scenes that are scripted."""

import json
import re
import shutil
import sys
from itertools import groupby

import av
import numpy as np
import pytest
from labelling import rows_of
from PIL import Image, ImageColor
from pycocotools.mask import toBbox
from trackers import load_mot_file
from videos import spoil, write_video

from paml import Grounder, PamlError, Tracker
from paml.apps.drawing import PALETTE
from paml.apps.track.interpolation import FrameRows, follow
from paml.apps.track.linking import Linker
from paml.apps.track.queries import Query, plan_queries
from paml.core.journal import AppendLog
from paml.grounding.torch_backend import TorchBackend
from paml.segmentation.segmenter import Segmenter
from support import ROOT

STORED = ROOT / "tests" / "stored"
MODEL, SIDE, LENGTH = STORED / "base-2", 400, 31
FRAMES = [Image.new("RGB", (SIDE, SIDE), (8 * number,) * 3) for number in range(LENGTH)]


def dogs(number):
    """Each one's corner and score. The first passes the second, and the third comes late."""
    scene = {"runs": (20 + 10 * number, 40, 0.15 if 10 <= number <= 12 else 0.9)}
    if not 6 <= number <= 8:  # it is hidden
        scene["sits"] = 160, 160, 0.8
    return scene | ({"late": (300, 300, 0.7)} if number >= 20 else {}) | {"bush": (9, 300, 0.15)}


def box_of(name, number):
    x, y, _ = dogs(number if name != "sits" else 0)[name]
    return pytest.approx([x, y, x + 60, y + 60], abs=0.02)


def predict(number, phrases):
    scene = np.array([*dogs(number).values()])
    boxes = np.hstack([scene[:, :2] + 30, np.full((len(scene), 2), 60)]) / SIDE
    is_leftmost = scene[:, 0] == scene[:-1, 0].min()
    scores = np.array([scene[:, 2] * ("dog" in each) for each in phrases])
    chooses = np.array([bool({"left", "beside"} & set(each.split())) for each in phrases])
    scores[chooses] *= is_leftmost
    return {
        "pred_boxes": boxes[scores.argmax(1)],
        "scores": scores.max(1),
        "candidate_boxes": np.tile(boxes, (len(phrases), 1, 1)),
        "candidate_scores": scores,
        "is_plain": 1.0 - chooses,
        "kind_embeddings": np.ones((len(phrases), 1, 2, 1)),
    }


@pytest.fixture
def seen(monkeypatch):
    """The model reads a frame's number from its grey, and finds that frame's `dogs`."""
    numbers = []

    def encode(_, photos):
        numbers.extend(own := [round(np.mean(photo) / 8) for photo in photos])
        return own

    def ground(_, features, phrases, threshold=0):
        return [predict(*pair) for pair in zip(features, phrases, strict=True)], None

    monkeypatch.setattr(TorchBackend, "encode", encode)
    monkeypatch.setattr(TorchBackend, "ground", ground)
    return numbers


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", FRAMES, gop_size=1)


@pytest.fixture
def track(paml, clip, seen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, out="a.jsonl", source=clip):
        flags = "--track", "--model", MODEL, "--threshold", 0.4, "--out", out
        return paml("label", source, *arguments, *flags)

    return run


def tracks(path, phrase="dog"):
    rows = sorted((r for r in rows_of(path) if r["phrase"] == phrase), key=lambda r: r["track_id"])
    by_id = groupby(rows, lambda row: row["track_id"])
    return {key: {row["frame"]: row for row in own} for key, own in by_id}


def assert_follows(rows, name, numbers):
    assert {n: row["box"] for n, row in rows.items()} == {n: box_of(name, n) for n in numbers}


def test_each_object_keeps_one_id_while_it_is_weak_or_hidden(track, tmp_path):
    status, out, _ = track("dog", "cat")
    assert status == 0
    assert out.splitlines() == [
        "a.jsonl: 73 model-labelled boxes on 31 frames",
        *("dog: 3 objects in 73 boxes", "cat: 0 objects in 0 boxes", "0 frames with no box"),
    ]
    found = tracks(tmp_path / "a.jsonl")
    assert list(found) == [1, 2, 3]
    assert_follows(found[1], "runs", range(31))
    assert_follows(found[2], "sits", range(31))
    assert_follows(found[3], "late", range(20, 31))
    assert (found[1][11]["score"], found[1][11]["interpolated"]) == (0.15, False)
    assert [number for number, row in found[2].items() if row["interpolated"]] == [6, 7, 8]


@pytest.mark.parametrize("every", [1, 3])
def test_an_expression_is_chosen_once_and_then_followed(track, tmp_path, every):
    assert "\nthe left dog: 1 object in" in track("the left dog", "--every", every)[1]
    [rows] = tracks(tmp_path / "a.jsonl", "the left dog").values()
    assert_follows(rows, "runs", range(31))
    assert len(rows_of(tmp_path / "a.jsonl")) == 31


def test_an_expression_takes_no_other_object_but_the_best_of_a_name_does():
    queries = [Query("the left dog", "dog", True, True), Query("dog", "dog", is_single=True)]
    linker, ids = Linker(queries, {query.phrase: 0.4 for query in queries}, frame_rate=1), []
    for number in range(9):
        box = [0, 0, 9, 9] if number < 2 else [500, 0, 509, 9]
        found = [{"phrase": each.phrase, "box": box, "score": 0.41} for each in queries]
        ids.append([row["track_id"] for row in linker.update(found, number).rows])
    assert ids == [[1, 2], [1, 2], [], [], [], [3], [3], [3], [3]]


@pytest.mark.parametrize(
    ("phrase", "subject"),
    [
        *(("The left dog", "dog"), ("left brown dog", "brown dog")),
        *(("the brown dog beside a cat", "brown dog"), ("dog holding a stick, left", "dog")),
        *(("the brown dog", None), ("a dog beside a cat", None), ("the left dogs", None)),
    ],
)
def test_only_an_expression_for_one_object_has_its_subject_followed(seen, phrase, subject):
    [query] = plan_queries(Grounder.load(MODEL), [phrase], best=False)
    assert query == (Query(phrase, subject, True, True) if subject else Query(phrase, phrase))


def test_boxes_between_labelled_frames_are_interpolated_and_marked(track, seen, tmp_path):
    assert track("dog", "--every", 4)[0] == 0 and seen == list(range(0, 31, 4))
    found = tracks(tmp_path / "a.jsonl")
    assert_follows(found[1], "runs", range(29))
    assert_follows(found[3], "late", range(20, 29))
    for number, row in found[1].items():
        assert (row["interpolated"], row["time"]) == (number % 4 > 0, pytest.approx(number / 25))


def test_interpolation_goes_by_time_and_holds_only_the_last_seconds():
    given = []

    def frames():
        for number in range(400):
            given.append(time := number - 0.5 * (number % 2))
            row = {"phrase": "dog", "box": [time, 0, time + 50, 50], "score": 0.9}
            yield FrameRows(number, time, [row], is_labelled=number % 2 == 0)

    for frame in follow(
        frames(), Linker([Query("dog", "dog")], {"dog": 0.4}, frame_rate=10, every=2)
    ):
        assert len(given) - frame.number < 25
        assert [row["box"][0] for row in frame.rows] == [frame.time] * (frame.number < 399)


def test_a_resumed_run_has_the_ids_of_an_unbroken_one(track, seen, tmp_path, monkeypatch):
    arguments, append = ("dog", "the left dog", "--every", 2), AppendLog.append
    track(*arguments, out="unbroken.jsonl")

    def append_then_stop(log, entries):
        append(log, entries)
        raise KeyboardInterrupt

    with monkeypatch.context() as stopping:
        stopping.setattr(AppendLog, "append", append_then_stop)
        assert track(*arguments)[0] == 130
    assert "8 of 16 frames are done already" in track(*arguments)[2]
    assert (tmp_path / "a.jsonl").read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()


def test_mot_has_the_same_tracks_and_the_copy_a_colour_for_each(track, tmp_path):
    track("dog")
    assert track("dog", "--draw", "a.mp4", out="a.txt")[0] == 0
    assert (tmp_path / "a.txt").read_text().startswith("1,1,20.00,40.00,60.00,60.00,0.900000,-1,")
    for number, frame in load_mot_file(tmp_path / "a.txt").items():
        rows = [row for row in rows_of(tmp_path / "a.jsonl") if row["frame"] == number - 1]
        assert frame.ids.tolist() == [row["track_id"] for row in rows]
        assert np.allclose(frame.boxes[:, :2], [row["box"][:2] for row in rows])
    with av.open(tmp_path / "a.mp4") as copy:
        picture = list(copy.decode(video=0))[15].to_image()
    colours = np.array([ImageColor.getrgb(each) for each in PALETTE[:4]])
    edges = (picture.getpixel(place) for place in [(200, 100), (190, 220)])
    assert [np.abs(colours - edge).sum(1).argmin() for edge in edges] == [1, 2]


@pytest.fixture
def segmented(monkeypatch):
    """Each box is filled. It lists the frame's number and its boxes' count for each encoding."""
    calls = []

    def decode(_, number, window, boxes):
        calls.append((number, len(boxes)))
        return (np.ones((y1 - y0, x1 - x0), bool) for x0, y0, x1, y1 in boxes)

    monkeypatch.setattr(Segmenter, "encode", lambda _, photo, __: round(np.mean(photo) / 8))
    monkeypatch.setattr(Segmenter, "_decode", decode)
    return calls


def test_only_objects_that_were_seen_get_masks_and_crops(
    track, segmented, tiny_sam_folder, tmp_path
):
    flags = "--masks", "--mask-model", tiny_sam_folder, "--every", 3, "--crops", "crops"
    for _ in range(2):
        assert track("dog", *flags, "--draw", "a.mp4")[0] == 0
        assert segmented == [(n, 2 - (n == 6) + (n > 20)) for n in range(0, 31, 3)]  # and no bush
    for row in (rows := rows_of(tmp_path / "a.jsonl")):
        if row["interpolated"]:
            assert row["mask"] is None
        else:
            assert toBbox(row["mask"]).tolist() == pytest.approx([*row["box"][:2], 60, 60], abs=0.1)
    crops = sorted(path.stem.split("_")[1:] for path in (tmp_path / "crops" / "dog").iterdir())
    assert crops == [[f"{r['frame']:06d}", str(r["track_id"])] for r in rows if r["mask"]]
    with av.open(tmp_path / "a.mp4") as copy:
        between = list(copy.decode(video=0))[2].to_image()
    assert between.getpixel((92, 90))[2] > 60 > between.getpixel((28, 90))[2]  # it moves along


def test_frames_that_are_not_tracked_get_masks_too(
    paml, clip, seen, segmented, tiny_sam_folder, tmp_path
):
    flags = "--model", MODEL, "--masks", "--mask-model", tiny_sam_folder, "--threshold", 0.4
    paml("label", clip, "dog", *flags, "--every", 20, "--out", tmp_path / "a.jsonl")
    assert segmented == [(0, 2), (20, 3)] and all(r["mask"] for r in rows_of(tmp_path / "a.jsonl"))
    tracker = Tracker(Grounder.load(MODEL, mask_model=tiny_sam_folder), ["dog"], 0.4, masks=True)
    assert [row["mask"].sum() for row in tracker(FRAMES[0])] == [3600, 3600]


def test_a_folder_of_videos_is_tracked_one_by_one(track, paml, clip, seen, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in "a.mp4", "a.MOV", "deep/b.mp4":
        shutil.copy(clip, tmp_path / "in" / name)
    spoil(tmp_path / "in/deep/b.mp4", [15])
    (tmp_path / "in/broken.mkv").write_text("no video")
    arguments = "dog", "--every", 3, "--draw", "in/drawn"
    for _ in range(2):
        status, out, err = track(*arguments, source="in")
        assert status == 0 and "broken.mkv: truncated" in err and len(seen) == 32
        assert "92 frames, 1 unreadable\ndog: 9 objects in" in out and "3 of 4 videos read" in out
    first = [row for row in rows_of(tmp_path / "a.jsonl") if row["frame"] == 0]
    videos = "in/a.MOV", "in/a.mp4", "in/deep/b.mp4"
    assert [(r["video"], r["track_id"]) for r in first] == [(v, n) for v in videos for n in (1, 2)]

    assert track("dog", "--every", 3, "--format", "mot", source="in", out="mot")[0] == 0
    for folder, suffix in ("mot", "txt"), ("in/drawn", "mp4"):
        files = {str(p.relative_to(tmp_path / folder)) for p in (tmp_path / folder).rglob("*.???")}
        assert files == {f"{name}.{suffix}" for name in ("a.mp4", "a.MOV", "deep/b")}
    untracked = paml("label", "in", "dog", "--model", MODEL, "--out", "b.jsonl")
    assert "on 92 frames" in untracked[1] and "track_id" not in rows_of(tmp_path / "b.jsonl")[0]


def test_what_cannot_be_tracked_gets_one_line(track, paml, clip, tmp_path, monkeypatch):
    FRAMES[0].save(tmp_path / "photo.png")
    for (status, _, err), cause in [
        (track("dog", source="."), "it holds no videos"),
        (track("dog", out="a.json"), "--format mot"),
        (track("dog", source=clip.parent, out="a.txt"), "Name a folder"),
        (track("dog", "--draw", "a.mp4", source=clip.parent), "Name a folder"),
        (track("dog", "--draw", ".", source=clip.parent), "already holds files"),
        (paml("label", clip, "dog", "--format", "mot", "--out", "a.txt"), "Add --track"),
    ]:
        assert status == 1 and cause in err and err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
    monkeypatch.setitem(sys.modules, "trackers", None)
    monkeypatch.delitem(sys.modules, "paml.apps.track.linking")
    with pytest.raises(PamlError, match=r"\[video\]"):
        Tracker(Grounder.load(MODEL), ["dog"])


def test_the_docs_loop_gives_the_commands_ids(track, clip, tmp_path, monkeypatch):
    track("dog", "the left dog")
    [code] = re.findall(r"```py\n(.*?)```", (ROOT / "docs/labelling.md").read_text(), re.DOTALL)
    ground, printed = Grounder.load(MODEL), []
    monkeypatch.setattr(ground, "choose_threshold", lambda asked, _: 0.4 if asked is None else 0)
    monkeypatch.setattr(Grounder, "load", lambda: ground)
    shutil.copy(clip, "clip.mp4")
    exec(code, namespace := {"print": printed.append})
    assert namespace["tracker"].num_objects == {"dog": 3, "the left dog": 1}
    rows = [row for row in rows_of(tmp_path / "a.jsonl") if not row["interpolated"]]
    # It cannot go back to the frame in which the late dog first shows.
    assert {(n, r["phrase"], r["track_id"]) for n, own in enumerate(printed) for r in own} == {
        (row["frame"], row["phrase"], row["track_id"]) for row in rows
    } - {(20, "dog", 4)}


def test_a_model_with_one_box_a_phrase_tracks_it(tiny_folder):
    tracker = Tracker(Grounder.load(tiny_folder), ["dog", "the left dog"], threshold=0)
    for _ in range(3):
        assert [row["track_id"] for row in tracker(FRAMES[9])] == [1, 2]


def test_a_stored_run_on_a_folder_of_videos_goes_on(paml, tmp_path, monkeypatch):
    """Every release must pass this. Never write the stored files again."""
    monkeypatch.chdir(shutil.copytree(STORED / "label-tracks-4", tmp_path / "run"))
    expected = rows_of(out := tmp_path / "run" / "tracks.jsonl")
    flags = "--track", "--every", 2, "--threshold", 0, "--model", MODEL, "--out", out.name
    status, _, err = paml("label", "videos", "the left square", *flags)
    assert status == 0 and "2 of 2 frames are done already" in err
    assert rows_of(out) == expected and json.dumps(expected).count('"interpolated": true') == 1
