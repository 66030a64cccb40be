"""A copy of a video with its boxes drawn: H.264 in MP4, as ordinary players want it."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from PIL import Image, ImageOps

from ...core.errors import PamlError
from ...core.files import atomic_write, remove_leftovers
from ...data.masks import Patch, pixel_window
from ...processing.phrases import Grounded
from ..drawing import draw_found
from ..track.interpolation import FrameRows
from .clips import Clip, output_paths
from .decoding import Reader
from .labeller import progress_bar
from .labels import Labels
from .sources import COPIES_MARK
from .video import Frame, Video
from .video_writers import FramesOf

logger = logging.getLogger(__name__)

Pictures = Generator[tuple[Frame, Image.Image], None, None]

TIME_BASE = Fraction(1, 90_000)  # of a second
# Without B-frames, a packet comes out in its frame's turn, and can be given that one's duration.
ENCODING = {"preset": "veryfast", "crf": "20", "bf": "0"}
MUXING = {"movflags": "+faststart", "strict": "unofficial"}  # the latter for MP3 under 16 kHz
AUDIO_CODECS = ("aac", "mp3", "ac3", "eac3", "opus", "flac", "alac")  # which MP4 holds as they are


def check_copies(out: Path, as_folder: bool) -> None:
    """The copies in a folder take their videos' names, so it must hold nothing but earlier ones."""
    if not as_folder:
        if out.suffix.lower() != ".mp4" or out.is_dir():
            raise PamlError(f"{out}: the copy is an MP4 file. Name one that ends in .mp4.")
    elif out.suffix.lower() == ".mp4" or out.is_file():
        raise PamlError(f"{out}: each video gets a copy. Name a folder for them.")
    elif any(out.glob("[!.]*")) and not (out / COPIES_MARK).exists():
        raise PamlError(f"{out}: it already holds files. Choose a new or empty folder.")


def write_copies(labels: Labels, clips: Sequence[Clip], frames: FramesOf, out: Path) -> None:
    """out: a file for a lone video, and a folder for a folder of them."""
    if clips[0].name:
        out.mkdir(parents=True, exist_ok=True)
        (out / COPIES_MARK).touch()
    for clip, path in zip(clips, output_paths(clips, out, ".mp4"), strict=True):
        remove_leftovers(path)
        with atomic_write(path) as partial:
            try:
                _encode(clip.video, _drawn(clip.video, frames(clip), labels.phrases), partial)
            except av.FFmpegError as error:
                raise PamlError(f"{path}: it cannot be written ({error.strerror})") from None


def _encode(video: Video, drawn: Pictures, path: Path) -> None:
    with (
        video.open() as source,
        av.open(f"file:{path}", "w", "mp4", MUXING) as copy,
        closing(drawn),
    ):
        stream = copy.add_stream("libx264", video.rate, ENCODING, time_base=TIME_BASE)
        stream.colorspace, stream.color_range = Colorspace.ITU709, ColorRange.MPEG
        stream.color_primaries, stream.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        sound = _sound(video, source, copy)
        waiting, ticks = next(sound, None), -1
        durations: dict[int | None, int] = {}

        def encode(encoded: av.VideoFrame | None) -> None:
            for packet in stream.encode(encoded):
                packet.duration = durations.pop(packet.pts)
                copy.mux(packet)

        for frame, picture in drawn:
            if ticks < 0:
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            encoded = _as_frame(picture, stream.width, stream.height)
            encoded.pts = ticks = max(round(frame.time / TIME_BASE), ticks + 1)
            encoded.time_base, durations[ticks] = TIME_BASE, round(frame.duration / TIME_BASE)
            encode(encoded)
            while waiting and waiting[0] <= frame.time:
                copy.mux(waiting[1])
                waiting = next(sound, None)
        encode(None)
        while waiting:
            copy.mux(waiting[1])
            waiting = next(sound, None)


def _drawn(video: Video, labelled: Iterator[FrameRows], phrases: Sequence[str]) -> Pictures:
    """A frame that was passed over keeps the last boxes."""
    waiting = next(labelled, None)
    found: Grounded = []
    with progress_bar("Drawing", "frames", video.expected_frames) as bar:
        for frame in video.frames():
            if waiting and waiting.number == frame.number:
                found, waiting = _keeping_masks(waiting.rows, found), next(labelled, None)
            yield frame, draw_found(video.photo(frame), found, phrases=phrases)
            bar.update()


def _keeping_masks(rows: Grounded, before: Grounded) -> Grounded:
    """An interpolated box shows its track's last mask, stretched, or masks would flicker."""
    seen = {row.get("track_id"): row.get("seen", row) for row in before}
    return [
        row | {"mask": _stretched(last, row["box"]), "seen": last}
        if row.get("interpolated") and (last := seen.get(row["track_id"], {})).get("mask")
        else row
        for row in rows
    ]


def _stretched(row: dict[str, Any], box_xyxy: Sequence[float]) -> np.ndarray:
    patch = Patch.of(row["mask"])
    old = Image.fromarray(patch.to_array()).crop(pixel_window(row["box"], patch.size))
    x0, y0, x1, y1 = pixel_window(box_xyxy, patch.size)
    return Patch(np.asarray(old.resize((x1 - x0, y1 - y0))), x0, y0, patch.size).to_array()


def _as_frame(picture: Image.Image, width: int, height: int) -> av.VideoFrame:
    """The sides are even, as 4:2:0 colour needs, and the same all through the video."""
    if {width - picture.width, height - picture.height} <= {0, 1}:
        picture = picture.crop((0, 0, width, height))
    else:
        picture = ImageOps.pad(picture, (width, height))
    return av.VideoFrame.from_image(picture).reformat(
        format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
    )


def _sound(
    video: Video, source: Reader, copy: OutputContainer
) -> Iterator[tuple[Fraction, av.Packet]]:
    """Add a stream to the copy, and yield the packets for it, each with its time."""
    streams = source.container.streams.audio
    usable = (s for s in streams if s.codec_context and s.sample_rate)
    if not (sound := next((s for s in usable if s.codec.canonical_name in AUDIO_CODECS), None)):
        if streams:
            logger.warning(
                "%s: MP4 cannot hold its sound as it is, so the copy is silent", video.path
            )
        return
    stream, last = copy.add_stream_from_template(sound, opaque=True), None
    tick = Fraction(sound.time_base or 1)
    for packet in (each for each in source.packets() if each.stream is sound):
        if packet.dts is not None and (last is None or packet.dts > last):
            last = packet.dts
            packet.pts = packet.dts = ticks = last - round(video.start / tick)
            packet.stream = stream
            yield ticks * tick, packet
