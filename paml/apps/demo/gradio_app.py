"""Start the Gradio demo, and stop it without leaving visitors' photos behind."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import Depends

from ...core.downloads import CAPTIONER, public_name
from ...core.errors import PamlError, show
from ...grounding.grounder import Grounder
from .api import add_post
from .backend import Models
from .guard import guard
from .page import Page
from .script import SCRIPT
from .uploads import MAX_UPLOAD_MB, own_upload_folder

LOOPBACK = "127.0.0.1"
STOPS = ("SIGINT", "SIGTERM", "SIGHUP")
# The system's own fonts, where Gradio's themes would fetch theirs from Google.
FONTS: dict[str, Any] = {"font": ["system-ui", "sans-serif"], "font_mono": ["monospace"]}


def serve(
    model: str | Path | None = None,
    captioner: str | Path | None = None,
    device: str | None = None,
    host: str = LOOPBACK,
    port: int | None = None,
    masks: tuple[str | None, int | None] = (None, None),
) -> None:
    """Serve until stopped. With no `port`, the first free one from 7860 is taken.

    With no `captioner`, and none built in, as in most Spaces, the page offers no caption.
    masks: their model and its size. The default ones load when a visitor first wants masks.
    """

    def load_captioner() -> Any:
        from ...captioning.captioner import Captioner

        return Captioner.load(captioner, device)

    ground = Grounder.load(model, device, mask_model=masks[0], mask_size=masks[1])
    if any(masks):
        _ = ground.segmenter  # a fault in them is for the owner to see
    ground.name = public_name(ground.name)  # visitors see it in errors
    models = Models(ground, load_captioner if captioner or CAPTIONER.is_dir() else None)
    for stop in signal.Signals:
        if stop.name in STOPS and signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda *_: sys.exit())
    with suppress(SystemExit), own_upload_folder():
        demo = Page(models).blocks
        try:
            address = _launch(demo, host, port)
            add_post(demo.app, models)
            show(f"The Gradio demo is at {address}")
            demo.block_thread()
        finally:
            demo.close(verbose=False)
    if models.captions and models.captions.is_loading:
        os._exit(0)  # Python would wait for the download's threads


def _launch(demo: gr.Blocks, host: str, port: int | None) -> str:
    # Gradio asks its own server whether it is up, and a proxy could not answer that.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [exempt, host, "localhost"]))
    os.environ["GRADIO_RUN_HISTORY"] = "False"
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    try:
        _, address, _ = demo.launch(
            server_name=host,
            server_port=port,
            share=False,
            quiet=True,
            prevent_thread_lock=True,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            footer_links=[],
            max_file_size=f"{MAX_UPLOAD_MB}mb",
            app_kwargs={"dependencies": [Depends(guard)]},
            theme=gr.themes.Default(**FONTS),
            # As `css`, Gradio would rewrite the selectors.
            head=f"<style>{style}</style><script>{SCRIPT}</script>",
        )
    except OSError:
        raise PamlError(
            f"{host}: port {port or 7860} is not free. Choose one with --port."
        ) from None
    return address
