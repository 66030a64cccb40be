"""A frame in RGB, also from the colour spaces that FFmpeg does not convert."""

import av
import numpy as np
from av.video.reformatter import ColorRange
from PIL import Image

# Matrix coefficients, as ITU-T H.273 numbers them.
YCGCO, BT2020 = 8, 9
CONVERTED = (0, 1, 2, 4, 5, 6, 7, BT2020)
FROM_YCGCO = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)


def is_approximate(frame: av.VideoFrame) -> bool:
    """Such as ICtCp, which is read as BT.2020. Its shapes and brightness are still right."""
    return frame.colorspace not in (*CONVERTED, YCGCO)


def to_rgb(frame: av.VideoFrame) -> Image.Image:
    if (stated := frame.colorspace) in CONVERTED:
        return frame.to_image()
    frame.colorspace = BT2020
    try:
        if stated != YCGCO:
            return frame.to_image()
        planes = frame.to_ndarray(format="yuv444p", dst_color_range=ColorRange.JPEG)
    finally:
        frame.colorspace = stated
    centred = planes.transpose(1, 2, 0) - np.array([0, 128, 128], np.float32)
    return Image.fromarray((centred @ FROM_YCGCO.T).clip(0, 255).astype(np.uint8))
