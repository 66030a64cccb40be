"""The endpoint for programs, `/ground`. It answers as `paml ground --json` does."""

from typing import Any

import gradio as gr

from ...core.errors import PamlError
from .backend import Models, phrases_in
from .uploads import ONLY_UPLOADS, is_upload


def add_api(models: Models) -> None:
    def ground(
        photo: gr.FileData,
        phrases: list[str] | str,
        threshold: float | None = None,
        all_instances: bool = False,
    ) -> list[dict[str, Any]]:
        """Return phrase, box and score for each phrase that is found, or for its instances.

        A box is x0, y0, x1, y1 in the pixels of the upright photo.
        """
        try:
            asked = phrases_in(phrases) if isinstance(phrases, str) else phrases
            _check(asked, threshold, all_instances)
            found, notes = models.find(_path(photo), asked, threshold, all_instances)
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


def _check(phrases: Any, threshold: Any, all_instances: Any) -> None:
    """Gradio publishes the annotations, and does not enforce them."""
    if not (isinstance(phrases, list) and all(isinstance(each, str) for each in phrases)):
        raise PamlError("phrases is a list of strings, or one string with a phrase on each line")
    if threshold is not None and not (type(threshold) in (int, float) and 0 <= threshold <= 1):
        raise PamlError("threshold is a number from 0 to 1")
    if not isinstance(all_instances, bool):
        raise PamlError("all_instances is True or False")
