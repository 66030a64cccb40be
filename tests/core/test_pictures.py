"""A disk that fills during a file's last write."""

import io
import os

import numpy as np
import pytest
from full_disk import full_disk
from PIL import Image

from paml import PamlError
from paml.core.files import buffered_write
from paml.core.pictures import save_picture
from support import squares


def save_array(picture, path):
    with buffered_write(path) as file:
        np.save(file, np.asarray(picture)[:9, :9].copy())


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "gif", "webp", "ppm", "npy"])
def test_a_last_byte_that_does_not_fit_is_an_error_and_the_earlier_file_stands(tmp_path, suffix):
    path, picture = tmp_path / f"a.{suffix}", squares(0)[0]
    save = save_array if suffix == "npy" else save_picture
    save(picture, path)
    whole = path.read_bytes()
    if suffix != "npy":
        assert Image.open(io.BytesIO(whole)).format == Image.registered_extensions()[path.suffix]
    with pytest.raises(OSError, match="File too large") as caught, full_disk(len(whole) - 1):
        save(picture, path)
    assert caught.value.filename == str(path)
    assert path.read_bytes() == whole and os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_a_picture_that_its_format_cannot_hold_gets_one_line(tmp_path, name):
    with pytest.raises(PamlError, match=f"{name}: this format cannot hold"):
        save_picture(Image.new("RGB", (70_000, 1)), tmp_path / name)
    assert not os.listdir(tmp_path)
