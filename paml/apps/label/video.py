"""A video file's frames, upright and timed as a player shows them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from PIL import Image

from ...core.errors import PamlError
from ...processing.photos import MAX_PIXELS, photo_size
from .sources import NOT_A_VIDEO

# FFmpeg goes by content, and a playlist under any name would have it open other files and URLs.
# These formats hold their own frames.
OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg",
    "protocol_whitelist": "file",
}
KINDS = "MP4, MOV, MKV, WebM, AVI, MPEG, FLV, WMV or Ogg"
PHOTO_BRANDS = ("avif", "heic", "heix", "mif1")  # photos in the same container as MP4

# By the signs of a, b, c and d in the display matrix, which moves (x, y) to (ax + cy, bx + dy).
TURNS: dict[tuple[int, ...], Image.Transpose | None] = {
    (1, 0, 0, 1): None,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class _DamageError(Exception):
    """Damage that FFmpeg only marks or logs."""


class Frame(NamedTuple):
    """time: seconds from the start of the file. duration: seconds, as the file states them."""

    number: int
    time: Fraction
    duration: Fraction
    stored: av.VideoFrame


class Video:
    """expected_frames: as the header states or implies, and so only for showing progress."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.open() as container:
            stream = self._main_stream(container)
            self.start = Fraction(container.start_time or 0, av.time_base)
            self.rate = Fraction(stream.average_rate or stream.guessed_rate or 25)
            self.pixel_aspect = stream.sample_aspect_ratio or 1
            if stream.width * max(self.pixel_aspect, 1) * stream.height > MAX_PIXELS:
                raise PamlError(f"{path}: its frames are over the limit of {MAX_PIXELS:,} pixels")
            duration = Fraction(container.duration or 0, av.time_base)
            self.expected_frames = stream.frames or round(duration * self.rate)
            self._check_end(container, stream)
        self.turn = self._turn(next(self.frames()).stored)

    @contextmanager
    def open(self) -> Iterator[InputContainer]:
        address = f"file:{os.path.abspath(self.path)}"
        try:
            with _raising_logged_damage():
                container = av.open(address, container_options=OPTIONS, metadata_errors="replace")
        except _DamageError:
            raise self._damaged() from None
        except PermissionError as error:
            raise PamlError(f"{self.path}: {error.strerror}") from None
        except av.FFmpegError:
            cause = f"truncated, damaged, or not a video in {KINDS}"
            raise PamlError(
                f"{self.path}: {NOT_A_VIDEO if _is_photo(self.path) else cause}"
            ) from None
        with container:
            yield container

    def frames(self) -> Iterator[Frame]:
        """Decode from the start, since a seek does not tell a frame's number."""
        frame = None
        with self.open() as container:
            stream = self._main_stream(container)
            tick = Fraction(stream.time_base or 1)
            try:
                for number, (ticks, stored) in enumerate(_decode(container, stream)):
                    if stored.is_corrupt:
                        raise self._damaged(frame)
                    time = max((ticks or 0) * tick - self.start, Fraction())
                    if frame and (ticks is None or time <= frame.time):  # as where clips join
                        time = frame.time + frame.duration
                    duration = stored.duration * tick or 1 / self.rate
                    yield (frame := Frame(number, time, duration, stored))
            except (av.FFmpegError, _DamageError):
                raise self._damaged(frame) from None
        if frame is None:
            raise PamlError(f"{self.path}: it has no frame that can be decoded")

    def photo(self, frame: Frame) -> Image.Image:
        """With square pixels, and upright."""
        photo = frame.stored.to_image()
        if self.pixel_aspect != 1:
            photo = photo.resize((max(1, round(photo.width * self.pixel_aspect)), photo.height))
        return photo if self.turn is None else photo.transpose(self.turn)

    def _main_stream(self, container: InputContainer) -> av.VideoStream:
        if container.metadata.get("major_brand") in PHOTO_BRANDS:
            raise PamlError(f"{self.path}: {NOT_A_VIDEO}")
        if all(each.type in ("data", "unknown") for each in container.streams):  # a cut header
            raise self._damaged()
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
            raise PamlError(f"{self.path}: it has no video stream")
        if stream.codec_context is None:
            raise PamlError(f"{self.path}: PyAV has no decoder for its codec")
        return stream

    def _check_end(self, container: InputContainer, stream: av.VideoStream) -> None:
        """A cut shows in the index or after the last key frame, before hours of labelling."""
        size = self.path.stat().st_size
        if any(entry.pos + entry.size > size for entry in stream.index_entries):
            raise self._damaged()
        try:
            with suppress(av.FFmpegError):  # what cannot seek is read from its start
                container.seek((container.start_time or 0) + (container.duration or 0))
            for _ in _packets(container):
                pass
        except (av.FFmpegError, _DamageError):
            raise self._damaged() from None

    def _turn(self, first: av.VideoFrame) -> Image.Transpose | None:
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is None:
            return None
        values = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
        signs = tuple(np.sign(np.round(values / 2**16, 2)).astype(int).tolist())
        if signs not in TURNS:
            raise PamlError(f"{self.path}: its rotation is not by quarter turns. Encode it again.")
        return TURNS[signs]

    def _damaged(self, last: Frame | None = None) -> PamlError:
        place = f" after frame {last.number}, at {float(last.time):.2f} s" if last else ""
        return PamlError(
            f"{self.path}: truncated or damaged{place}. Copy it again, or encode what is left."
        )


def _decode(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[int | None, av.VideoFrame]]:
    """Each frame with its timestamp."""
    # By default a decoder hides damage, with a frame that it makes up or leaves out.
    stream.codec_context.options = {"err_detect": "explode"}
    has_begun, delay = False, None
    for packet in (each for each in _packets(container) if each.stream is stream):
        # A recording of a broadcast can begin between key frames.
        if not (has_begun := has_begun or packet.is_keyframe):
            continue
        for stored in stream.decode(packet):
            if container.format.name != "avi":
                yield stored.pts, stored
            elif stored.dts is None:
                yield None, stored
            else:  # it stores only the times of decoding, and frames come out late by a fixed delay
                delay = stored.dts - (stream.start_time or 0) if delay is None else delay
                yield stored.dts - delay, stored


def _packets(container: InputContainer) -> Iterator[av.Packet]:
    packets = container.demux()
    while True:
        with _raising_logged_damage():
            if (packet := next(packets, None)) is None:
                return
        if packet.is_corrupt:
            raise _DamageError
        yield packet


@contextmanager
def _raising_logged_damage() -> Iterator[None]:
    """The readers of Matroska and FLV pass over a cut or a hole, and only their log tells."""
    level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture(local=False) as errors:
            yield
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips)
    if any(reader.startswith(("matroska", "flv")) for _, reader, _ in errors):
        raise _DamageError


def _is_photo(path: Path) -> bool:
    try:
        return bool(photo_size(path))
    except PamlError:
        return False
