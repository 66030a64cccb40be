"""The demo's layout and events. A visitor's text shows only in text boxes and pictures.

The server keeps nothing of a visit. Each request brings the photo's name and all of the controls,
so that neither a lost connection nor a restart can part what is shown from what is used.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from ...captioning.noun_phrases import noun_phrases
from ...core.errors import PamlError
from ...core.example import PHRASES, example_photo
from .api import add_api
from .backend import GONE, MAX_PHRASES, NO_PHOTO, Models, Upload, View
from .examples import Marked, read_marks
from .results import Result
from .script import in_browser
from .uploads import is_upload, new_folder

HOUR = 3600
KEPT_PHOTOS = 16  # encoded, of all visitors
EXAMPLE = "example"
HEADING = "# PAML\nSay what to look for, and get its bounding box."
EXAMPLE_GONE = "An example is no longer on the server. Clear the examples."
RESULT = "Result: x0, y0, x1, y1"
# One plain request each, which the browser can send again.
REQUEST: dict[str, Any] = {
    "queue": False,
    "trigger_mode": "always_last",
    "api_visibility": "private",
    "show_progress": "hidden",
}
AS_TYPED: dict[str, Any] = REQUEST | {"preprocess": False}  # a slider refuses a half-typed number


class Page:
    def __init__(self, models: Models) -> None:
        self.models = models
        self.uploads: dict[tuple[str, tuple[Marked, ...]], Upload] = {}
        self.own_thresholds = [
            models.ground.choose_threshold(None, all_instances)
            for all_instances in (False, models.ground.has_instances)
        ]
        cleaning = HOUR, 24 * HOUR
        with gr.Blocks(title="PAML", analytics_enabled=False, delete_cache=cleaning) as self.blocks:
            gr.Markdown(HEADING, elem_id="heading")
            # On a phone, page.css deals these two columns into one.
            with gr.Row(elem_id="page"):
                with gr.Column(scale=2):
                    self._add_inputs()
                with gr.Column(scale=3):
                    self._add_outputs()
            self._add_hidden_fields()
            self._add_events()
            self._add_example_events()
            add_api(models)
            if models.captions:
                self._add_caption_events()

    def _add_inputs(self) -> None:
        with gr.Row(elem_id="choose"):
            # Not gr.Image, which decodes an upload itself and hides why that failed.
            self.drop = gr.File(label="Photo", show_label=False, min_width=0, elem_id="photo")
            self.example = gr.Button("Try an example", min_width=0, scale=1)
        with gr.Column(elem_id="ask"):
            self.phrases = gr.Textbox(
                label="Phrases, one a line",
                placeholder="the left dog\na red ball",
                lines=3,
                max_lines=MAX_PHRASES,
                html_attributes=gr.InputHTMLAttributes(autocapitalize="none"),
            )
            self.left_out = gr.Textbox(
                label="Not added",
                container=False,
                interactive=False,
                visible=False,
                max_lines=4,
                elem_classes="notice",
            )
            with gr.Row(elem_id="examples", visible=self.models.ground.takes_examples):
                self.mark = gr.Button("Mark an example", size="md", min_width=0)
                self.crop = gr.UploadButton("Give a crop", size="md", min_width=0)
                self.clear = gr.Button("Clear", size="md", min_width=0, visible=False)
            has_instances = self.models.ground.has_instances
            self.switch = gr.Checkbox(
                label="Every instance",
                info=None if has_instances else "This model gives one box a phrase.",
                interactive=has_instances,
            )
            self.masks = gr.Checkbox(label="Masks")
            self.threshold = gr.Slider(
                0, 1, self.own_thresholds[0], step=0.01, label="Leave out scores under", buttons=[]
            )
        with gr.Column(elem_id="describe"):
            # Above its button, which on a phone may be at the foot of the screen.
            self.caption = gr.Textbox(
                label="Caption", interactive=False, max_lines=4, visible=False
            )
            if self.models.captions:
                self.describe = gr.Button("Caption and ground")

    def _add_outputs(self) -> None:
        text = partial(gr.Textbox, interactive=False, autoscroll=False)
        with gr.Column(elem_id="view"):
            # With no label or buttons, which would lie on top of the boxes' own labels.
            self.picture = gr.Image(
                alt_text="The photo, with its boxes",
                format="jpeg",
                interactive=False,
                show_label=False,
                buttons=[],
                elem_id="picture",
            )
            self.status = text(
                NO_PHOTO, label="Status", container=False, max_lines=3, elem_id="status"
            )
        with gr.Column(elem_id="details", visible=False) as self.details:
            with gr.Row(elem_id="keep"):
                self.keep_picture = gr.Button("Download picture", min_width=0)
                self.keep_json = gr.Button("Download JSON", min_width=0)
            self.message = text(label=RESULT, max_lines=12)
            self.maps = gr.Gallery(
                label="Relevance maps",
                format="jpeg",
                object_fit="contain",
                interactive=False,
                buttons=[],
                elem_id="maps",
            )

    def _add_hidden_fields(self) -> None:
        # The chosen photo, and the one that the last answer was for.
        self.photo, self.shown = (gr.Textbox("", visible=False, container=False) for _ in range(2))
        self.marks = gr.Textbox("", visible=False, container=False)  # the examples, as JSON
        self.frame, self.reply = gr.JSON(visible=False), gr.JSON(visible=False)
        self.file = gr.File(visible=False)
        # The browser changes these to start an event.
        self.redraw, self.poll = (gr.Number(0, visible="hidden", container=False) for _ in range(2))

    def _add_events(self) -> None:
        result = [self.picture, self.status, self.details, self.message]
        drop_other = in_browser("dropOther", [self.photo, self.shown], result)
        chosen = [self.photo, self.redraw, self.caption, self.phrases, self.left_out]
        upload = in_browser("upload", [self.drop, self.phrases], [*chosen, self.drop])
        self.drop.upload(**upload).then(**drop_other)
        example = in_browser("example", [self.phrases], chosen, EXAMPLE, PHRASES[:3])
        self.example.click(**example).then(**drop_other)
        self.phrases.input(**in_browser("type", [self.phrases], [self.left_out]))
        self.threshold.input(**in_browser("slide", [self.threshold], []))
        switched = [self.threshold, self.redraw]
        self.switch.change(**in_browser("switch", [self.switch], switched, self.own_thresholds))

        asked: list[Any] = [self.photo, self.phrases, self.threshold, self.switch, self.masks]
        asked.append(self.marks)
        gr.on(
            [self.redraw.change, self.phrases.change, self.threshold.change, self.masks.change],
            self._show,
            [*asked, self.frame],
            [self.shown, *result, self.maps],
            js="(...values) => window.paml.measure(values)",
            **AS_TYPED | {"show_progress": "minimal", "show_progress_on": self.picture},
        ).then(**drop_other)
        # Made on request, since drawing on a whole phone photo is too slow for every keystroke.
        for button, save in (self.keep_picture, self._picture), (self.keep_json, Result.save_json):
            made = button.click(
                partial(self._download, save), asked, [self.file, self.status], **AS_TYPED
            )
            made.success(**in_browser("save", [self.file], []))

    def _add_example_events(self) -> None:
        changed = [self.marks, self.clear, self.switch, self.redraw]
        self.mark.click(
            **in_browser("mark", [self.photo, self.marks], changed), trigger_mode="multiple"
        )
        self.crop.upload(**in_browser("crop", [self.crop, self.marks], changed))
        self.clear.click(**in_browser("clear", [], changed))

    def _add_caption_events(self) -> None:
        inputs = [self.photo, self.phrases, self.reply]
        outputs = [self.caption, self.poll, self.phrases, self.left_out]
        pressed = self.describe.click(**in_browser("startCaption", [], [self.caption]))
        for listen, retry in (pressed.then, True), (self.poll.change, False):
            answered = listen(partial(self._describe, retry), self.photo, self.reply, **REQUEST)
            answered.success(**in_browser("showCaption", inputs, outputs))

    def _show(self, photo: str, *asked: Any) -> Any:
        view = self._view(photo, *asked)
        width, height = view.result.size if view.result else (0, 0)
        return (
            photo,
            view.picture,
            _status(view.status, view.needs_notice),
            gr.update(visible=view.result is not None),
            gr.update(value=view.message, label=f"{RESULT} in {width} × {height} pixels"),
            gr.update(value=view.maps, visible=bool(view.maps)),
        )

    def _view(
        self,
        photo: str,
        text: str,
        threshold: float | None,
        all_instances: bool,
        masks: bool,
        examples: str,
        frame: tuple[int, int] | None = None,
    ) -> View:
        try:
            path = _path(photo)
            marks = tuple(
                Marked(_path(own, EXAMPLE_GONE), box) for own, box in read_marks(examples)
            )
            key, asked = (photo, marks), (text, threshold, all_instances, masks, marks, frame)
            view = self.models.view(self.uploads.get(key), path, *asked)
        except PamlError as error:
            return View(str(error), True)
        if view.upload:
            others = [each for each in self.uploads.items() if each[0] != key]
            # A new dictionary, since other threads read the old one.
            self.uploads = dict([*others, (key, view.upload)][-KEPT_PHOTOS:])
        return view

    def _describe(self, retry: bool, photo: str) -> dict[str, Any]:
        """The browser asks again for as long as the captioner loads."""
        assert self.models.captions
        reply = {"photo": photo, "phrases": [], "is_loading": False}
        try:
            if not (path := _path(photo)):
                raise PamlError(NO_PHOTO)
            if progress := self.models.captions.load(retry):
                return reply | {"text": progress, "is_loading": True}
            text = self.models.captions.write(self.models.open(path))
            return reply | {"text": text, "phrases": noun_phrases(text)}
        except PamlError as error:
            return reply | {"text": str(error)}

    def _download(self, save: Callable[[Result, Path], Path], *asked: Any) -> Any:
        """It answers the controls as they are now, which the screen may not yet do."""
        view = self._view(*asked)
        try:
            if view.result is None:
                raise PamlError(view.status)
            return str(save(view.result, new_folder())), gr.skip()
        except PamlError as error:
            return None, _status(str(error), True)

    def _picture(self, result: Result, folder: Path) -> Path:
        return result.save_picture(self.models.open(result.path), folder)


def _path(photo: str, if_gone: str = GONE) -> str:
    if photo == EXAMPLE:
        return str(example_photo())
    if photo and not is_upload(photo):  # as one from before a restart
        raise PamlError(if_gone)
    return photo


def _status(text: str, needs_notice: bool) -> Any:
    return gr.update(value=text, elem_classes=["notice"] if needs_notice else [])
