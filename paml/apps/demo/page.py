"""The demo's layout and events. A visitor's text shows only in text boxes and pictures."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gradio as gr

from ...captioning.noun_phrases import noun_phrases
from ...core.errors import PamlError
from ...core.example import PHRASES, example_photo
from .api import add_api
from .backend import MAX_PHRASES, NO_PHOTO, Models, Upload, with_phrases
from .results import Result
from .uploads import new_folder

HOUR = 3600
MAX_CAPTION_JOBS = 8  # visitors who wait for one hold a thread each, of Gradio's 40
HEADING = "# PAML\nSay what to look for, and get its bounding box."
RESULT = "Result: x0, y0, x1, y1"
SAVE = """file => {
    if (file) Object.assign(document.createElement("a"), {href: file.url, download: ""}).click();
}"""
QUIET: dict[str, Any] = {
    "api_visibility": "private",
    "show_progress": "hidden",
    "concurrency_limit": None,
}


@dataclass
class Visit:
    """Changed in place, so that an event which is under way learns of a new photo."""

    path: str | None = None
    nouns: list[str] = field(default_factory=list)  # of this photo's caption, and not yet added


class Page:
    def __init__(self, models: Models) -> None:
        self.models = models
        cleaning = HOUR, 24 * HOUR
        with gr.Blocks(title="PAML", analytics_enabled=False, delete_cache=cleaning) as self.blocks:
            self.visit, self.photo, self.result = gr.State(Visit()), gr.State(), gr.State()
            self.upload, self.all_instances = gr.State(time_to_live=HOUR), gr.State(False)
            gr.Markdown(HEADING, elem_id="heading")
            # On a phone, page.css deals these two columns into one.
            with gr.Row(elem_id="page"):
                with gr.Column(scale=2):
                    self._add_inputs()
                with gr.Column(scale=3):
                    self._add_outputs()
            self._add_events()
            add_api(models)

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
            has_instances = self.models.ground.has_instances
            self.switch = gr.Checkbox(
                label="Every instance",
                info=None if has_instances else "This model gives one box a phrase.",
                interactive=has_instances,
            )
            own = self.models.ground.choose_threshold(None, False)
            self.threshold = gr.Slider(
                0, 1, own, step=0.01, label="Leave out scores under", buttons=[]
            )
        with gr.Column(elem_id="describe"):
            # Above its button, which on a phone may be at the foot of the screen.
            self.caption = gr.Textbox(
                label="Caption", interactive=False, max_lines=4, visible=False
            )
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
        self.file = gr.File(visible=False)

    def _add_events(self) -> None:
        chosen = [self.photo, self.caption]
        self.drop.upload(self._choose, [self.visit, self.drop], [*chosen, self.drop], **QUIET)
        self.example.click(
            self._try_example, [self.visit, self.phrases], [*chosen, self.phrases], **QUIET
        )
        # Through a State, so that no view pairs one mode with the other's threshold.
        self.switch.change(
            self._switch,
            self.switch,
            [self.all_instances, self.threshold],
            trigger_mode="always_last",
            **QUIET,
        )
        asked: list[Any] = [self.photo, self.phrases, self.threshold, self.all_instances]
        shown = [self.picture, self.status, self.details, self.message, self.maps]
        gr.on(
            [each.change for each in asked],
            self.show,
            [self.upload, *asked],
            [self.upload, self.result, *shown],
            preprocess=False,  # a slider would refuse a number that is half typed
            trigger_mode="always_last",
            show_progress="minimal",
            show_progress_on=self.picture,
            api_visibility="private",
        )
        waiting = QUIET | dict[str, Any](concurrency_limit=MAX_CAPTION_JOBS, api_name="describe")
        self.describe.click(self._describe, self.visit, self.caption, **waiting).then(
            self._add_nouns, [self.visit, self.phrases], self.phrases, **QUIET
        )
        # Made on request, since drawing on a whole phone photo is too slow for every keystroke.
        for button, make in (self.keep_picture, self._picture), (self.keep_json, self._json):
            made = button.click(make, self.result, [self.file, self.status], **QUIET)
            made.success(None, self.file, js=SAVE, **QUIET)

    def show(
        self,
        upload: Upload | None,
        path: str | None,
        text: str,
        threshold: float | None,
        all_instances: bool,
    ) -> Any:
        threshold = None if threshold is None else min(max(threshold, 0), 1)
        view = self.models.view(upload, path, text, threshold, all_instances)
        width, height = view.result.size if view.result else (0, 0)
        return (
            view.upload,
            view.result,
            view.picture,
            _status(view.status, view.needs_notice),
            gr.update(visible=view.result is not None),
            gr.update(value=view.message, label=f"{RESULT} in {width} × {height} pixels"),
            gr.update(value=view.maps, visible=bool(view.maps)),
        )

    def _choose(self, visit: Visit, path: str | None) -> Any:
        """The drop zone is emptied at once, so that the next photo can land in it."""
        visit.path, visit.nouns = path, []
        return visit.path, _caption(""), None

    def _try_example(self, visit: Visit, text: str) -> Any:
        *chosen, _ = self._choose(visit, str(example_photo()))
        return *chosen, with_phrases(text, PHRASES[:3])

    def _switch(self, all_instances: bool) -> tuple[bool, float]:
        all_instances = all_instances and self.models.ground.has_instances
        return all_instances, self.models.ground.choose_threshold(None, all_instances)

    def _describe(self, visit: Visit) -> Iterator[Any]:
        path, nouns = visit.path, []
        try:
            if not path:
                raise PamlError(NO_PHOTO)
            yield _caption("Writing a caption...")
            for progress in self.models.captions.load():
                if visit.path != path:
                    yield _caption("")
                    return
                yield _caption(progress)
            yield _caption("Writing a caption...")
            text = self.models.captions.write(self.models.open(path))
            nouns = noun_phrases(text)
        except PamlError as error:
            text = str(error)
        if visit.path != path:
            text, nouns = "", []
        visit.nouns = nouns
        yield _caption(text)

    def _add_nouns(self, visit: Visit, text: str) -> Any:
        """An event of its own, so that it has what was typed while the caption was written."""
        nouns, visit.nouns = visit.nouns, []
        return with_phrases(text, nouns) if nouns else gr.skip()

    def _picture(self, result: Result | None) -> Any:
        try:
            if result is None:
                raise PamlError(NO_PHOTO)
            return str(result.save_picture(self.models.open(result.path), new_folder())), gr.skip()
        except PamlError as error:
            return None, _status(str(error), True)

    def _json(self, result: Result | None) -> Any:
        if result is None:
            return None, _status(NO_PHOTO, True)
        return str(result.save_json(new_folder())), gr.skip()


def _status(text: str, needs_notice: bool) -> Any:
    return gr.update(value=text, elem_classes=["notice"] if needs_notice else [])


def _caption(text: str) -> Any:
    return gr.update(value=text, visible=bool(text))
