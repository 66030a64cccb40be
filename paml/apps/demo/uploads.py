"""Visitors' files live in one folder, which goes when the demo stops."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gradio.utils import get_upload_folder

MAX_UPLOAD_MB = 200
ONLY_UPLOADS = (
    "The demo opens no URL or path. Upload the photo, as with -F photo=@photo.jpg in curl, "
    "or handle_file in gradio_client."
)


@contextmanager
def own_upload_folder() -> Iterator[None]:
    """Gradio's folder is shared with other apps, so this makes one inside it."""
    (shared := Path(get_upload_folder()).resolve()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="paml-", dir=shared) as folder:
        os.environ["GRADIO_TEMP_DIR"] = folder
        yield


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=get_upload_folder()))


def is_upload(path: Any) -> bool:
    """Told from the text alone, so that a visitor's path is never looked up."""
    if not isinstance(path, str):
        return False
    return ".." not in Path(path).parts and Path(path).is_relative_to(get_upload_folder())
