"""A video file's frames, upright and timed as a player shows them."""

import logging
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from PIL import Image

from ...core.errors import PamlError
from ...processing.photos import MAX_PIXELS, photo_size
from .colours import is_approximate, to_rgb
from .decoding import Decoder, Reader, logged_holes
from .sources import NOT_A_VIDEO

logger = logging.getLogger(__name__)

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


class Frame(NamedTuple):
    """time: seconds from the start of the file. duration: seconds, as the file states them."""

    number: int
    time: Fraction
    duration: Fraction
    stored: av.VideoFrame


class Gap(NamedTuple):
    """Frames in a row that cannot be decoded, and the time of the first."""

    numbers: range
    time: Fraction

    def __str__(self) -> str:
        first, last = self.numbers[0], self.numbers[-1]
        frames = f"frame {first}" if first == last else f"frames {first} to {last}"
        return f"{frames}, at {float(self.time):.2f} s"


class Video:
    """expected_frames: as the header states or implies, and so only for showing progress."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.open() as reader:
            stream = self._main_stream(container := reader.container)
            self.start = Fraction(container.start_time or 0, av.time_base)
            self.rate = Fraction(stream.average_rate or stream.guessed_rate or 25)
            self.pixel_aspect = stream.sample_aspect_ratio or 1
            if stream.width * max(self.pixel_aspect, 1) * stream.height > MAX_PIXELS:
                raise PamlError(f"{path}: its frames are over the limit of {MAX_PIXELS:,} pixels")
            duration = Fraction(container.duration or 0, av.time_base)
            self.expected_frames = stream.frames or round(duration * self.rate)
            self._check_end(reader, stream)
            begins = Fraction((stream.start_time or 0) * (stream.time_base or 1)) - self.start
        first = next(self.frames())
        self.turn = self._turn(first.stored)
        if (
            first.number == 0
            and (lead := float(first.time - max(begins, Fraction()))) > 0.9 / self.rate
        ):
            logger.warning("%s: its first %.2f s have no key frame, and are left out", path, lead)
        if is_approximate(first.stored):
            logger.warning("%s: its colour space is unusual, so its colours may be off", path)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        address = f"file:{os.path.abspath(self.path)}"
        try:
            with logged_holes() as holes:
                container = av.open(address, container_options=OPTIONS, metadata_errors="replace")
        except PermissionError as error:
            raise PamlError(f"{self.path}: {error.strerror}") from None
        except av.FFmpegError:
            cause = f"truncated, damaged, or not a video in {KINDS}"
            raise PamlError(
                f"{self.path}: {NOT_A_VIDEO if _is_photo(self.path) else cause}"
            ) from None
        with container:
            yield Reader(container, bool(holes))

    def frames(self, gaps: list[Gap] | None = None) -> Generator[Frame, None, None]:
        """Decode from the start, since a seek does not tell a frame's number.

        Frames that cannot be decoded keep their numbers, and are added to `gaps`.
        """
        last, number = None, 0
        with self.open() as reader:
            stream = self._main_stream(reader.container)
            decoder, tick = Decoder(reader, stream), Fraction(stream.time_base or 1)
            due = max((stream.start_time or 0) * tick - self.start, Fraction())
            for ticks, stored, num_dropped in decoder.frames():
                time = max((ticks or 0) * tick - self.start, Fraction())
                if last and (ticks is None or time <= last.time):  # as where clips join
                    time = due
                num_lost = round((time - due) / (last.duration if last else 1 / self.rate))
                if not decoder.is_damaged:  # a pause is no gap
                    num_lost = min(num_lost, num_dropped) if last else 0
                elif decoder.has_packet_for_each_frame:
                    num_lost = num_dropped
                if num_lost > 0:
                    if gaps is not None:
                        gaps.append(Gap(range(number, number + num_lost), due))
                    number += num_lost
                if stored is not None:
                    last = Frame(number, time, stored.duration * tick or 1 / self.rate, stored)
                    number, due = number + 1, time + last.duration
                    yield last
        if last is None:
            raise PamlError(f"{self.path}: it has no frame that can be decoded")

    def photo(self, frame: Frame) -> Image.Image:
        """With square pixels, and upright."""
        photo = to_rgb(frame.stored)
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

    def _check_end(self, reader: Reader, stream: av.VideoStream) -> None:
        """A cut shows in the index or after the last key frame, before hours of labelling."""
        size, container = self.path.stat().st_size, reader.container
        if any(entry.pos + entry.size > size for entry in stream.index_entries):
            raise self._damaged()
        with suppress(av.FFmpegError):  # what cannot seek is read from its start
            container.seek((container.start_time or 0) + (container.duration or 0))
        for _ in reader.packets():
            pass
        if reader.is_cut:
            raise self._damaged()

    def _turn(self, first: av.VideoFrame) -> Image.Transpose | None:
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is None:
            return None
        values = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
        signs = tuple(np.sign(np.round(values / 2**16, 2)).astype(int).tolist())
        if signs not in TURNS:
            raise PamlError(f"{self.path}: its rotation is not by quarter turns. Encode it again.")
        return TURNS[signs]

    def _damaged(self) -> PamlError:
        return PamlError(
            f"{self.path}: truncated or damaged. Copy it again, or encode what is left."
        )


def _is_photo(path: Path) -> bool:
    try:
        return bool(photo_size(path))
    except PamlError:
        return False
