"""Small videos for the tests, stored as cameras store them."""

from fractions import Fraction

import av
import numpy as np

from support import squares

SIZE = (64, 96)
SOUND_RATE = 8000


def scene(number, size=SIZE):
    return squares(number, size)[0]


def write_video(
    path,
    photos,
    times=None,
    *,
    codec="libx264",
    turn=None,
    sound=None,
    options=None,
    kind=None,
    **settings,
):
    """times: in ms. turn: degrees anticlockwise for a player, and whether it then mirrors."""
    tick = Fraction(1, 1000) if times else Fraction(1, 25)
    times = times or range(len(photos))
    with av.open(str(path), "w", kind, container_options=options) as container:
        stream = container.add_stream(codec, 25, time_base=tick)
        stream.width, stream.height = photos[0].width, photos[0].height
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            add_sound(container, sound, times[0] * tick)
        for photo, time in zip(photos, times, strict=True):
            frame = photo if isinstance(photo, av.VideoFrame) else av.VideoFrame.from_image(photo)
            frame.pts, frame.time_base = time, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def spoil(path, places):
    """Write over the packets at these places in the file's order."""
    with av.open(path) as container:
        packets = [(each.pos, bytes(each)) for each in container.demux(video=0) if each.size]
    content = bytearray(path.read_bytes())
    for start, data in (packets[place] for place in places):
        start = content.index(data, start)
        content[start : start + len(data)] = b"\xff" * len(data)
    path.write_bytes(content)
    return path


def add_sound(container, codec, start=0):
    """One second of it."""
    stream = container.add_stream(codec, SOUND_RATE, layout="mono")
    wave = np.sin(np.arange(SOUND_RATE, dtype=np.float32))[None]
    frame = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
    frame.sample_rate, frame.pts = SOUND_RATE, int(start * SOUND_RATE)
    container.mux(stream.encode(frame) + stream.encode())
