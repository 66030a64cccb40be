"""For programs: `/ground`, as one POST and for `gradio_client`. Both give `paml ground --json`."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import gradio as gr
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from gradio.utils import get_upload_folder

from ...core.errors import PamlError
from .backend import Models, phrases_in
from .uploads import MAX_UPLOAD_MB, ONLY_UPLOADS, is_upload

FIELDS = ("photo", "phrases", "threshold", "all_instances", "masks")
MAX_FIELDS = 100
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def add_post(app: FastAPI, models: Models) -> None:
    def find(photo: IO[bytes], *asked: Any) -> JSONResponse:
        with tempfile.TemporaryDirectory(dir=get_upload_folder()) as folder:
            with (path := Path(folder, "photo")).open("wb") as file:
                shutil.copyfileobj(photo, file)
            found, notes = models.find(str(path), *asked)
        return JSONResponse(found, headers={"PAML-Warnings": json.dumps(notes)} if notes else {})

    @app.post("/ground")
    async def ground(request: Request) -> JSONResponse:
        try:
            async with _limited(request).form(max_files=1, max_fields=MAX_FIELDS) as form:
                return await run_in_threadpool(find, *_read_form(form))
        except PamlError as error:
            raise HTTPException(400, str(error)) from None


def add_api(models: Models) -> None:
    def ground(
        photo: gr.FileData,
        phrases: list[str] | str,
        threshold: float | None = None,
        all_instances: bool = False,
        masks: bool = False,
    ) -> list[dict[str, Any]]:
        """Return phrase, box and score for each phrase that is found, or for its instances.

        A box is x0, y0, x1, y1 in the pixels of the upright photo, and a mask is COCO's RLE.
        """
        try:
            asked = phrases_in(phrases) if isinstance(phrases, str) else phrases
            _check(asked, all_instances, masks)
            found, notes = models.find(_path(photo), asked, threshold, all_instances, masks)
        except PamlError as error:
            raise gr.Error(str(error), print_exception=False) from None
        for note in notes:
            gr.Warning(note)
        return found

    gr.api(ground, api_name="ground")


def _path(photo: Any) -> str:
    if not (isinstance(photo, dict) and is_upload(photo.get("path"))):
        raise PamlError(ONLY_UPLOADS)
    return photo["path"]


def _check(phrases: Any, all_instances: Any, masks: Any) -> None:
    """Gradio publishes the annotations, and does not enforce them."""
    if not (isinstance(phrases, list) and all(isinstance(each, str) for each in phrases)):
        raise PamlError("phrases is a list of strings, or one string with a phrase on each line")
    for name, value in ("all_instances", all_instances), ("masks", masks):
        if not isinstance(value, bool):
            raise PamlError(f"{name} is True or False")


def _limited(request: Request) -> Request:
    """Counted as it arrives, since a request need not state its length."""
    size = 0

    def check(length: int) -> None:
        if length > MAX_UPLOAD_MB << 20:
            raise HTTPException(413, f"The demo takes uploads of up to {MAX_UPLOAD_MB} MB.")

    async def receive() -> Any:
        nonlocal size
        message = await request.receive()
        check(size := size + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


def _read_form(form: Any) -> tuple[IO[bytes], list[str], Any, bool, bool]:
    for name in form:
        if name not in FIELDS:
            raise PamlError(f"There is no field {name!r:.40}. The fields are {', '.join(FIELDS)}.")
        if name != "phrases" and len(form.getlist(name)) > 1:
            raise PamlError(f"{name} is given more than once")
    if isinstance(photo := form.get("photo", ""), str):
        raise PamlError(ONLY_UPLOADS)
    phrases = [phrase for text in form.getlist("phrases") for phrase in phrases_in(text)]
    switches: Any = (BOOLEANS.get(form.get(name, "false").lower()) for name in FIELDS[-2:])
    all_instances, masks = switches
    _check(phrases, all_instances, masks)
    if (threshold := form.get("threshold")) is not None:
        with suppress(ValueError):  # `find` names the fault
            threshold = float(threshold)
    return photo.file, phrases, threshold, all_instances, masks
