"""What a request may ask of the server, which never opens a URL or a path of a visitor's choice."""

import json
import re
from typing import Any

import gradio as gr
from fastapi import HTTPException, Request

from .uploads import ONLY_UPLOADS, is_upload

# By their first part. Gradio has more, which proxy, call the Hub, or give an upload to ffmpeg.
PAGE = {"", "assets", "static", "svelte", "theme.css", "favicon.ico", "manifest.json", "robots.txt"}
EVENTS = {"config", "info", "app_id", "startup-events", "file", "upload_progress", "heartbeat"}
CALLS = {"run", "api", "call", "queue", "cancel", "reset"}
FORMS = {"upload", "ground"}


async def guard(request: Request) -> None:
    """Runs before every route. Gradio would fetch a URL that is given in place of a file: by its
    file route, or as the value of any input, even a text box.
    """
    route = re.split("[/=]", request.scope["route"].path.removeprefix("/gradio_api"))[1]
    if route not in PAGE | EVENTS | CALLS | FORMS:
        raise HTTPException(404)
    if route == "file" and not all(map(is_upload, request.path_params.values())):
        raise HTTPException(403, ONLY_UPLOADS)
    if route in CALLS:
        try:
            json.loads(await request.body() or "null", object_hook=_refuse_other_file)
        except (ValueError, RecursionError):
            raise HTTPException(400, "The request is not JSON.") from None


def _refuse_other_file(value: dict[str, Any]) -> dict[str, Any]:
    if "path" in value and not is_upload(value["path"]):
        # The one form of refusal whose cause gradio_client passes on.
        refusal = gr.validate(False, ONLY_UPLOADS) | {"parameter_name": "photo"}
        raise HTTPException(422, [refusal])
    return value
