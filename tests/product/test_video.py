"""Reading a video: its frames upright and timed, and one line for a file that is not whole."""

import http.server
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import ImageOps
from videos import add_sound, scene, spoil, write_video

from paml import PamlError
from paml.apps.label.video import Video

SCENES = [scene(number) for number in range(12)]


def read(path):
    video = Video(path)
    return [(float(frame.time), video.photo(frame)) for frame in video.frames()]


def looks_like(photo, other):
    return photo.size == other.size and np.abs(np.asarray(photo, int) - other).mean() < 6


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_frame_is_turned_and_mirrored_as_its_matrix_says(tmp_path, degrees, is_mirrored):
    stored = (ImageOps.mirror(SCENES[0]) if is_mirrored else SCENES[0]).rotate(-degrees, expand=1)
    [(_, photo)] = read(write_video(tmp_path / "a.mov", [stored], turn=(degrees, is_mirrored)))
    assert looks_like(photo, SCENES[0])


def test_pixels_are_made_square_before_the_turn(tmp_path):
    stored = SCENES[0].rotate(90, expand=True).resize((48, 64))
    settings = {"turn": (-90,), "sample_aspect_ratio": Fraction(2)}
    [(_, photo)] = read(write_video(tmp_path / "a.mp4", [stored], **settings))
    assert looks_like(photo, SCENES[0])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "file:%d é?.mov"])
def test_times_vary_as_in_the_file_and_count_from_its_start(tmp_path, monkeypatch, name):
    times = [0, 30, 70, 400, 410, 1000]
    write_video(tmp_path / name, SCENES[:6], [5000 + time for time in times])
    monkeypatch.chdir(tmp_path)
    frames = read((tmp_path / name).relative_to(tmp_path))
    assert [1000 * time for time, _ in frames] == pytest.approx(times)
    assert all(map(looks_like, (photo for _, photo in frames), SCENES))


def test_times_rise_with_reordered_frames_and_joined_clips(tmp_path):
    clip = write_video(tmp_path / "a.mpg", SCENES[:6], codec="mpeg2video").read_bytes()
    (tmp_path / "joined.mpg").write_bytes(clip * 2)
    for path in write_video(tmp_path / "a.avi", SCENES), tmp_path / "joined.mpg":
        assert [time for time, _ in read(path)] == pytest.approx(np.arange(12) / 25)


@pytest.mark.parametrize("name", ["a.mp4", "faststart.mp4", "a.mkv", "a.avi"])
def test_a_truncated_file_is_refused_at_once(tmp_path, name):
    options = {"movflags": "faststart"} if "faststart" in name else None
    path = write_video(tmp_path / name, SCENES * 3, options=options)
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    whole = path.read_bytes()
    for end in starts[-5] + 9, 300, 0:
        path.write_bytes(whole[:end])
        with pytest.raises(PamlError, match=f"{name}: truncated"):
            Video(path)


def numbered(path):
    """Each frame's time by its number, and the numbers of those that are lost."""
    gaps = []
    frames = {frame.number: float(frame.time) for frame in Video(path).frames(gaps)}
    return frames, [number for gap in gaps for number in gap.numbers]


@pytest.mark.parametrize("places", [[0], [5], [11], [0, 1, 6, 10, 11]])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.avi", "a.webm"])
def test_frames_that_cannot_be_decoded_keep_their_numbers(tmp_path, name, places):
    settings = {"a.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"}, "a.webm": {"codec": "libvpx"}}
    times = [40 * number if name == "a.avi" else 7 * number**2 + number for number in range(12)]
    own = None if name == "a.avi" else times
    path = write_video(tmp_path / name, SCENES, own, gop_size=1, **settings.get(name, {}))
    kept = {n: pytest.approx(time / 1000) for n, time in enumerate(times) if n not in places}
    assert numbered(spoil(path, places)) == (kept, places)


@pytest.mark.parametrize("place", [0, 10, 19])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "hevc.mp4"])
def test_frames_that_depend_on_a_lost_one_keep_their_numbers_too(tmp_path, name, place):
    photos = [SCENES[0].rotate(0, translate=(number, 0)) for number in range(20)]
    codec = "libx265" if "hevc" in name else "libx264"
    frames, lost = numbered(
        spoil(write_video(tmp_path / name, photos, codec=codec, gop_size=8), [place])
    )
    assert sorted([*frames, *lost]) == list(range(20)) and 1 <= len(lost) <= 12
    assert frames == {number: pytest.approx(number / 25) for number in frames}


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.flv"])
def test_frames_after_a_hole_in_the_file_are_numbered_by_their_times(tmp_path, name):
    path = write_video(tmp_path / name, SCENES * 15, gop_size=4)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(3000))
    if name == "a.flv":  # its reader finds no way on
        with pytest.raises(PamlError, match="truncated or damaged"):
            Video(path)
        return
    frames, lost = numbered(path)
    assert sorted([*frames, *lost]) == list(range(180)) and lost and 179 in frames
    assert frames == {number: pytest.approx(number / 25) for number in frames}


def test_a_broadcast_that_begins_between_key_frames_says_so(tmp_path, caplog):
    path = write_video(tmp_path / "a.ts", [SCENES[0]] * 12, codec="mpeg2video", gop_size=6)
    with av.open(path) as container:
        start = list(container.demux())[2].pos
    path.write_bytes(path.read_bytes()[start:])
    frames, lost = numbered(path)
    assert list(frames) == list(range(6)) and not lost and "first 0.16 s" in caplog.text


def test_ycgco_gives_its_colours(tmp_path):
    red, green, blue = np.asarray(SCENES[0], float).transpose(2, 0, 1)
    luma, green_chroma = (red + 2 * green + blue) / 4, (2 * green - red - blue) / 4
    planes = [
        16 + luma * 219 / 255,
        *(128 + c * 224 / 255 for c in (green_chroma, (red - blue) / 2)),
    ]
    frame = av.VideoFrame.from_ndarray(np.round(planes).astype(np.uint8), "yuv444p")
    path = write_video(tmp_path / "a.mp4", [frame], pix_fmt="yuv444p", colorspace=8)
    [(_, photo)] = read(path)
    assert np.abs(np.asarray(photo, int) - SCENES[0]).mean() < 2


@pytest.mark.parametrize("colorspace", [10, 11, 12, 13, 14])
def test_other_colour_spaces_are_read_with_a_warning(tmp_path, caplog, colorspace):
    frame = av.VideoFrame.from_image(SCENES[0].convert("L")).reformat(format="yuv420p")
    [(_, photo)] = read(write_video(tmp_path / "a.mp4", [frame], colorspace=colorspace))
    assert looks_like(photo, SCENES[0].convert("L").convert("RGB"))
    assert "colours may be off" in caplog.text


def test_what_is_no_video_is_named(tmp_path, monkeypatch):
    with av.open(tmp_path / "sound.mp4", "w") as container:
        add_sound(container, "aac")
    SCENES[0].save(tmp_path / "photo.mp4", "JPEG")
    (tmp_path / "text.mp4").write_text("a dog")
    write_video(tmp_path / "tilted.mp4", SCENES[:1], turn=(30,))
    write_video(tmp_path / "wide.mkv", SCENES[:1], sample_aspect_ratio=Fraction(2))
    monkeypatch.setattr("paml.apps.label.video.MAX_PIXELS", 10_000)
    causes = {"sound": "no video stream", "photo": "is a photo", "text": "not a video"}
    causes |= {"tilted": "not by quarter turns", "wide": "over the limit"}
    for path in tmp_path.iterdir():
        with pytest.raises(PamlError, match=f"{path.name}: .*{causes[path.stem]}"):
            Video(path)


@pytest.mark.parametrize("suffix", [".mp4", ".m3u8"])
def test_a_playlist_opens_no_other_file_and_no_url(tmp_path, suffix):
    write_video(tmp_path / "other.ts", SCENES)
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for target in "other.ts", f"http://127.0.0.1:{server.server_port}/other.ts":
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile {target}\n",
            ):
                (path := tmp_path / f"list{suffix}").write_text(text)
                with pytest.raises(PamlError, match="not a video"):
                    Video(path)
        server.shutdown()
    assert not asked
