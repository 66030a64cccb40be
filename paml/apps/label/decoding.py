"""One pass through a video stream, which goes on after damage and notes that it met some."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import av
import av.logging
from av.container import InputContainer

BROADCASTS = ("mpegts", "mpeg")  # a recording can begin between key frames
MOST_FAILED_READS = 100  # in a row, before the rest of a file is given up


class Decoded(NamedTuple):
    """ticks: its timestamp. num_dropped: the packets just before it that gave no frame.

    The last of a stream has no frame, and marks where the stream ends.
    """

    ticks: int | None
    stored: av.VideoFrame | None
    num_dropped: int


class Reader:
    """has_hole: packets may be missing. is_cut: nothing whole has followed the last damage."""

    def __init__(self, container: InputContainer, has_hole: bool) -> None:
        self.container, self.has_hole, self.is_cut = container, has_hole, has_hole

    def packets(self) -> Iterator[av.Packet]:
        packets, failures = self.container.demux(), 0
        while failures < MOST_FAILED_READS:
            try:
                with logged_holes() as holes:
                    packet = next(packets, None)
            except av.FFmpegError:
                self.has_hole = self.is_cut = True
                packets, failures = self.container.demux(), failures + 1
                continue
            if holes or (packet is not None and packet.is_corrupt):
                self.has_hole = self.is_cut = True
            if packet is None:
                return
            if packet.size:
                self.is_cut, failures = packet.is_corrupt, 0
                yield packet


class Decoder:
    def __init__(self, reader: Reader, stream: av.VideoStream) -> None:
        self.reader, self.stream, self.kind = reader, stream, reader.container.format.name
        self.has_failed = False
        self.waiting: list[int] = []  # the timestamps of packets that have given no frame yet
        self.end: int | None = None

    @property
    def is_damaged(self) -> bool:
        return self.has_failed or self.reader.has_hole

    @property
    def has_packet_for_each_frame(self) -> bool:
        """With its timestamp. A broadcast can have one for each field, and AVI has no such time."""
        return not self.reader.has_hole and self.kind not in (*BROADCASTS, "avi")

    def frames(self) -> Iterator[Decoded]:
        delay = None
        for stored in self._decode():
            ticks = stored.dts if self.kind == "avi" else stored.pts
            if self.kind == "avi" and ticks is not None:
                # It stores only the times of decoding, and frames come out late by a fixed delay.
                if delay is None:
                    depth = self.stream.codec_context.reorder_depth * stored.duration
                    delay = depth if self.is_damaged else ticks - (self.stream.start_time or 0)
                ticks -= delay
            num_dropped = 0
            while self.waiting and (ticks is None or self.waiting[0] <= ticks):
                if heapq.heappop(self.waiting) == ticks or ticks is None:
                    break
                num_dropped += 1
            yield Decoded(ticks, stored, num_dropped)
        yield Decoded(self.end, None, len(self.waiting))

    def _decode(self) -> Iterator[av.VideoFrame]:
        # By default a decoder hides damage, with a frame that it makes up or leaves out.
        self.stream.codec_context.options = {"err_detect": "explode"}
        has_begun = False
        for packet in (each for each in self.reader.packets() if each.stream is self.stream):
            has_begun = has_begun or packet.is_keyframe
            if not has_begun and self.kind in BROADCASTS:
                continue
            ticks = packet.dts if self.kind == "avi" else packet.pts
            if ticks is not None and not packet.is_discard:
                heapq.heappush(self.waiting, ticks)
                self.end = max(self.end or ticks, ticks + (packet.duration or 0))
            if has_begun:
                yield from self._send(packet)
            elif not packet.is_discard:
                self.has_failed = True
        yield from self._send(None)

    def _send(self, packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        try:
            frames = self.stream.decode(packet)
        except av.FFmpegError:
            self.has_failed = True
            return
        self.has_failed |= any(frame.is_corrupt for frame in frames)
        yield from (frame for frame in frames if not frame.is_corrupt)


@contextmanager
def logged_holes() -> Iterator[list[str]]:
    """The readers of Matroska and FLV pass over a cut or a hole, and only their log tells."""
    level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    holes: list[str] = []
    try:
        with av.logging.Capture(local=False) as errors:
            yield holes
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips)
    holes += [text for _, reader, text in errors if reader.startswith(("matroska", "flv"))]
