"""Visitors' files live in one folder, which goes when the demo stops. Nothing else is opened."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import HTTPException, Request
from gradio.utils import get_upload_folder

ONLY_UPLOADS = "The demo opens no URL or path. Upload the photo, with handle_file in gradio_client."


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


async def refuse_other_files(request: Request) -> None:
    """Runs before every route. Gradio would fetch a URL that is given in place of a file: by its
    file route, or as the value of any input, even a text box.
    """
    if "://" in request.scope["path"]:
        raise HTTPException(403, ONLY_UPLOADS)
    if "json" in (request.headers.get("content-type") or "json").lower():
        try:
            json.loads(await request.body() or "null", object_hook=_refuse_other_file)
        except ValueError:
            raise HTTPException(400, "The request is not JSON.") from None


def _refuse_other_file(value: dict[str, Any]) -> dict[str, Any]:
    if "path" in value and not is_upload(value["path"]):
        # The one form of refusal whose cause gradio_client passes on.
        refusal = gr.validate(False, ONLY_UPLOADS) | {"parameter_name": "photo"}
        raise HTTPException(422, [refusal])
    return value
