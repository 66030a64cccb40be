"""`paml demo` as a real process, a Hub for it to download from, and a visitor's steps."""

import base64
import io
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from PIL import Image

from support import ROOT, free_port

# Gradio fetches only from public hosts. Here every host passes as one, and leads to this machine,
# so that a test's own server would see a fetch.
LAUNCHER = """
import signal, safehttpx
async def loopback(host):
    return "127.0.0.1"
safehttpx.async_validate_url = loopback
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
{prelude}
import paml.__main__
"""


@contextmanager
def running_demo(folder, *flags, prelude="", port=None, **variables):
    """The process, with its `address`, its folder of `uploads` and the `log` of its errors."""
    command = [sys.executable, "-c", LAUNCHER.format(prelude=prelude), "demo", *flags]
    command += ["--port", str(port or free_port()), "--device", "cpu"]
    uploads, log = folder / "uploads", folder / "log.txt"
    variables["GRADIO_SERVER_NAME"] = "0.0.0.0"  # which must not be heeded
    environment = os.environ | variables | {"GRADIO_TEMP_DIR": str(uploads)}
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, log.read_text()
            process.address, process.uploads, process.log = line.split()[-1], uploads, log
            yield process
        finally:
            process.kill()


class SlowHub(ThreadingHTTPServer):
    """Has one model, whose only file stops half way. It lists every request that it gets."""

    SIZE, COMMIT = 48_000_000, "0" * 40

    def __init__(self):
        super().__init__(("127.0.0.1", 0), SlowHubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.refuses, self.closed = [], False, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def variables(self, home):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DOWNLOAD_TIMEOUT": "600",
        }


class SlowHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, name = self.server, "model.safetensors"
        hub.requests.append(self.path)
        if hub.refuses:
            self.send_error(403)
        elif "/resolve/" in self.path:
            self.begin(hub.SIZE)
            if self.command == "GET":
                self.wfile.write(bytes(hub.SIZE // 2))
                hub.closed.wait()
        else:
            info = {"id": "ada/captioner", "sha": hub.COMMIT, "siblings": [{"rfilename": name}]}
            tree = [{"type": "file", "path": name, "size": hub.SIZE, "oid": "1" * 40}]
            reply = json.dumps(tree if "/tree/" in self.path else info).encode()
            self.begin(len(reply))
            self.wfile.write(reply)

    do_HEAD = do_GET

    def begin(self, length):
        self.send_response(200)
        self.send_header("Content-Length", length)
        self.send_header("X-Repo-Commit", self.server.COMMIT)
        self.send_header("ETag", "1" * 40)
        self.end_headers()

    def log_message(self, *_):
        pass


def status(page):
    return page.get_by_label("Status")


def result(page):
    return page.get_by_label("Result")


def phrases(page):
    return page.get_by_label("Phrases")


def caption(page):
    return page.get_by_label("Caption", exact=True)


def switch(page):
    return page.get_by_label("Every instance")


def picture(page):
    return page.locator("#picture img")


def threshold(page):
    return page.get_by_label("number input for Leave out")


def press(page, name):
    page.get_by_role("button", name=name).click()


def ask(page, *lines):
    phrases(page).fill("\n".join(lines))


def png(photo):
    photo.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def upload(page, content, name="photo.png"):
    content = png(content) if isinstance(content, Image.Image) else content
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("#photo input[type=file]").first.set_input_files(file)


def drop(page, selector, photo):
    """Return whether the page would have let the browser drop it."""
    script = """(target, content) => {
        const dataTransfer = new DataTransfer();
        const bytes = Uint8Array.from(atob(content), letter => letter.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], "dropped.png"));
        const options = {dataTransfer, bubbles: true, cancelable: true};
        return ["dragover", "drop"].every(
            type => !target.dispatchEvent(new DragEvent(type, options)));
    }"""
    return page.locator(selector).evaluate(script, base64.b64encode(png(photo)).decode())


def drag(page, size, box_xyxy):
    """From corner to corner, in the pixels of a photo of this size."""
    page.locator("#marking").wait_for()
    frame = picture(page).bounding_box()
    scale = min(frame["width"] / size[0], frame["height"] / size[1])
    left = frame["x"] + (frame["width"] - size[0] * scale) / 2
    top = frame["y"] + (frame["height"] - size[1] * scale) / 2
    for (x, y), act in (box_xyxy[:2], page.mouse.down), (box_xyxy[2:], page.mouse.up):
        page.mouse.move(left + x * scale, top + y * scale)
        act()


class Held:
    """Holds up the page's requests to a route, as a slow network or a busy server would."""

    def __init__(self, page, route):
        self.page, self.waiting, self.is_open = page, [], False
        page.route(f"**/gradio_api/{route}*", self._arrive)

    def _arrive(self, request):
        request.continue_() if self.is_open else self.waiting.append(request)

    def wait(self):
        for _ in range(3600):  # frames
            if self.waiting:
                return
            self.page.evaluate("new Promise(requestAnimationFrame)")
        raise TimeoutError("the page sent no request")

    def release_one(self):
        self.wait()
        self.waiting.pop(0).continue_()

    def release(self):
        self.is_open = True
        while self.waiting:
            self.release_one()


def download(page, button):
    with page.expect_download() as started:
        press(page, button)
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()
