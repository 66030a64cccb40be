import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from paml import PamlError
from paml.processing.photos import load_photo, load_reduced, photo_size
from paml.processing.resize_and_pad import ResizeAndPad
from support import squares

PHOTO = squares(4)[0]
GREY = np.asarray(PHOTO.convert("L"))
# How a camera stores an upright photo, for each EXIF orientation.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def difference(source, expected):
    return np.abs(np.asarray(load_photo(source), int) - np.asarray(expected.convert("RGB"))).max()


def png_header(path, width, height):
    """A PNG that states a size and holds no pixels, so that decoding it would fail."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    return path


def write_tiff(path, values, zero_is_white, bits=None, orientation=1):
    """One strip of grey, in the byte order and the number format of `values`."""
    order, (height, width) = ">" if values.dtype.byteorder == ">" else "<", values.shape
    pixels = values.tobytes()
    if bits == 12:
        pixels = bytes.fromhex("".join(f"{value:03x}" for value in values.flat))
    tags = {256: width, 257: height, 258: bits or 8 * values.itemsize, 262: int(not zero_is_white)}
    tags |= {273: 8, 274: orientation, 279: len(pixels), 339: 3 if values.dtype.kind == "f" else 1}
    entries = (struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(pixels))
    directory = struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)
    path.write_bytes(header + pixels + directory)
    return path


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_rotated_photo_loads_upright(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"phone.{suffix}"
    exif[0x0112] = orientation
    PHOTO.transpose(STORED[orientation]).save(path, exif=exif, lossless=True)
    assert photo_size(path) == PHOTO.size
    with Image.open(path) as opened:
        assert difference(path, PHOTO) == difference(opened, PHOTO) == 0
    assert difference(load_photo(path), PHOTO) == 0


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGBA", "CMYK", "YCbCr", "HSV", "RGBX"]
)
def test_each_mode_looks_as_on_screen(mode):
    image = PHOTO.convert("P").convert(mode) if mode == "PA" else PHOTO.convert(mode)
    assert difference(image, image) == 0


def test_lab_looks_as_on_screen(tmp_path):
    PHOTO.convert("LAB").save(tmp_path / "lab.tiff")
    assert np.abs(np.asarray(load_photo(tmp_path / "lab.tiff"), int) - PHOTO).mean() < 4


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("deep.png", GREY.astype(np.uint16) * 257),
        ("deep.pgm", GREY.astype(np.uint16) * 257),
        ("int.tiff", GREY.astype(np.int32) * 257),
        ("float.tiff", GREY.astype(np.float32) / 255),
    ],
)
def test_deep_photos_are_scaled_and_not_clipped(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert difference(tmp_path / name, Image.fromarray(GREY)) == 0


@pytest.mark.parametrize("orientation", [1, 3])
@pytest.mark.parametrize(
    ("kind", "white"), [("u1", 255), ("<u2", 65535), (">u2", 65535), ("<f4", 1), (">f4", 1)]
)
def test_a_tiff_in_which_zero_is_white_is_not_its_negative(tmp_path, kind, white, orientation):
    values = ((255 - GREY) * (white / 255)).astype(kind)
    stored = values[::-1, ::-1] if orientation == 3 else values
    path = write_tiff(tmp_path / "scan.tif", stored, True, orientation=orientation)
    grey = Image.fromarray(GREY)
    with Image.open(path) as opened:
        assert difference(path, grey) == difference(opened, grey) == 0
    assert difference(load_photo(path), grey) == 0


def test_a_compressed_tiff_in_which_zero_is_white(tmp_path):
    negative = Image.fromarray((255 - GREY).astype(np.uint16) * 257)
    negative.save(tmp_path / "scan.tif", compression="tiff_lzw", tiffinfo={262: 0})
    assert difference(tmp_path / "scan.tif", Image.fromarray(GREY)) == 0


@pytest.mark.parametrize(("kind", "bits"), [("<u2", 12), ("<u4", 32)])
def test_a_tiffs_white_follows_from_its_bits(tmp_path, kind, bits):
    white = 2**bits - 1
    values = np.array([[0, white // 5, white // 5 * 4, white]], kind)
    photo = load_photo(write_tiff(tmp_path / "scan.tif", values, False, bits))
    assert np.asarray(photo)[0, :, 0].tolist() == [0, 51, 204, 255]


@pytest.mark.parametrize("kind", ["alpha", "palette", "grey key", "colour key", "deep key"])
def test_what_is_transparent_is_white(tmp_path, kind):
    palette = Image.new("P", (4, 4), 0)
    palette.putpalette([0, 0, 255])
    image, options = {
        "alpha": (Image.new("RGBA", (4, 4), (0, 0, 255, 0)), {}),
        "palette": (palette, {"transparency": 0}),
        "grey key": (Image.new("L", (4, 4), 7), {"transparency": 7}),
        "colour key": (Image.new("RGB", (4, 4), (1, 2, 3)), {"transparency": (1, 2, 3)}),
        "deep key": (Image.new("I;16", (4, 4), 700), {"transparency": 700}),
    }[kind]
    image.save(tmp_path / "clear.png", **options)
    assert load_photo(tmp_path / "clear.png").getpixel((1, 1)) == (255, 255, 255)


def test_a_colour_profile_is_applied_and_a_broken_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    for profile, expected in [(swapped, "blue"), (b"nonsense", "red")]:
        Image.new("RGB", (4, 4), "red").save(tmp_path / "a.png", icc_profile=profile)
        assert difference(tmp_path / "a.png", Image.new("RGB", (4, 4), expected)) <= 2


def test_arrays_and_tensors_in_each_layout_are_the_same_photo():
    array = np.array(PHOTO)
    tensor = torch.from_numpy(array)
    for source in (
        *(array, array / 255, array.astype(np.float32), array.astype(np.int64)),
        *(array.transpose(2, 0, 1), array.astype(np.uint16) * 257),
        *(tensor, tensor.permute(2, 0, 1), (tensor.permute(2, 0, 1) / 255).requires_grad_()),
    ):
        assert difference(source, PHOTO) == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (torch.full((3, 8, 8), -1.0), "unnormalised"),
        (np.full((8, 8), np.nan), "nan"),
        (np.zeros((8, 8, 8)), "shape"),
        (np.zeros((0, 8, 3)), "no pixels"),
        (None, "not NoneType"),
    ],
)
def test_what_is_no_photo_is_refused(source, cause):
    with pytest.raises(PamlError, match=cause):
        load_photo(source)


@pytest.mark.parametrize(
    "cause", ["no such file", "empty", "truncated", "not an image", "directory"]
)
def test_a_bad_file_gets_one_line_with_its_name_and_cause(tmp_path, cause):
    path = tmp_path / "holiday.jpg"
    PHOTO.save(path)
    whole = path.read_bytes()
    path.unlink()
    contents = {"empty": b"", "truncated": whole[:-300], "not an image": b"<html>"}
    if cause in contents:
        path.write_bytes(contents[cause])
    elif cause == "directory":
        path.mkdir()
    with pytest.raises(PamlError, match=rf"^.*holiday\.jpg: .*{cause}.*$"):
        load_photo(path)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_a_photo_over_the_limit_is_refused_from_its_header(tmp_path, side):
    with pytest.raises(PamlError, match=r"huge\.png: .*over the limit of 150,000,000 pixels"):
        load_photo(png_header(tmp_path / "huge.png", side, side))


@pytest.mark.filterwarnings("error")
def test_a_108_megapixel_photo_is_admitted(tmp_path):
    Image.new("L", (12_000, 9_000)).save(tmp_path / "phone.jpg")
    assert load_photo(tmp_path / "phone.jpg").size == (12_000, 9_000)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_large_jpeg_is_decoded_smaller_and_keeps_its_size(tmp_path, orientation):
    upright = PHOTO.resize((4001, 2999))
    stored = upright.transpose(STORED[orientation]) if orientation > 1 else upright
    (exif := Image.Exif())[0x0112] = orientation
    stored.save(path := tmp_path / "large.jpg", exif=exif, quality=95)
    reduced, size = load_reduced(path, 576)
    assert reduced.size == (1001, 750) and size == (4001, 2999)
    assert load_reduced(path, 768)[0].size == (2001, 1500)
    for do_pad in (False, True):
        fit = ResizeAndPad(576, do_pad, [0] * 3, [1] * 3)
        fast, plain = fit.fit(path), fit.fit(load_photo(path))
        assert fast["photo_sizes"].tolist() == plain["photo_sizes"].tolist() == [[2999, 4001]]
        assert np.abs(fast["pixel_values"] - plain["pixel_values"]).mean() < 1 / 255


def test_a_jpeg_of_an_ordinary_size_is_decoded_whole(tmp_path):
    PHOTO.resize((1600, 1200)).save(tmp_path / "photo.jpg")
    assert load_reduced(tmp_path / "photo.jpg", 32)[0].size == (1600, 1200)
