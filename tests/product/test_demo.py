"""`paml demo` as a real process, in a real browser and through `gradio_client`."""

import io
import json
import os
import re
import shutil
import signal
import threading
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from demo_support import (
    SlowHub,
    ask,
    caption,
    download,
    phrases,
    press,
    result,
    running_demo,
    status,
    threshold,
    upload,
)
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError, ValidationError
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from paml import Captioner, Grounder, PamlError
from paml.apps.demo import captions
from paml.apps.demo.backend import Models
from paml.apps.drawing import draw_found, format_found
from paml.captioning.noun_phrases import noun_phrases
from paml.core.example import PHRASES, example_photo
from paml.processing.photos import load_photo
from support import ROOT, near, squares

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
ODD = """<img src=x onerror="document.title='run'"> $x$ {{7*7}} ../ dog"""
PHONE, DESKTOP = (390, 720), (1280, 720)
ONNX = ROOT / "tests" / "stored" / "onnx-1"
both_screens = pytest.mark.parametrize("screen", [PHONE, DESKTOP], ids=["phone", "desktop"])
# A caption waits for as long as a file exists.
HELD_CAPTIONS = """
import os, time, paml
write = paml.Captioner.__call__
def held(*arguments):
    while os.path.exists(os.environ["HOLD"]):
        time.sleep(0.05)
    return write(*arguments)
paml.Captioner.__call__ = held
"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("PAML_BROWSER") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        pytest.skip("needs Chromium on the PATH, or its path in PAML_BROWSER")
    with sync_playwright() as playwright:
        # One context, so that Gradio's scripts are cached. Each page is still a new visitor.
        yield playwright.chromium.launch(executable_path=path, args=QUIET).new_context()


@pytest.fixture(scope="module")
def server(tiny_base_folder, tiny_captioner_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    flags = "--model", tiny_base_folder, "--captioner", tiny_captioner_folder
    with running_demo(folder, *flags, prelude=HELD_CAPTIONS, HOLD=str(folder / "hold")) as process:
        process.hold = folder / "hold"
        yield process


@pytest.fixture
def visit(browser, request):
    """Opens the demo as a new visitor. A request to another host fails the test, as does a
    traceback in the server's log.
    """
    requests, visits = [], []

    def open_page(screen=PHONE, demo=None):
        demo, page = demo or request.getfixturevalue("server"), browser.new_page()
        visits.append((page, demo))
        page.set_viewport_size(dict(zip(("width", "height"), screen, strict=True)))
        page.on("request", lambda sent: requests.append(urlsplit(sent.url)))
        page.goto(demo.address)
        expect(status(page)).to_have_value("Choose a photo first.")
        return page

    yield open_page
    for page, _ in visits:
        page.close()
    hosts = {urlsplit(demo.address).netloc for _, demo in visits}
    assert {url.netloc for url in requests if url.netloc} == hosts
    for _, demo in visits:
        assert "Traceback" not in demo.log.read_text()


@pytest.fixture(scope="module")
def client(server):
    client = Client(server.address, verbose=False, analytics_enabled=False)
    yield client
    client.close()


@pytest.fixture(scope="module")
def ground(tiny_base_folder):
    return Grounder.load(tiny_base_folder, "cpu")


def lines(found):
    assert found
    return "\n".join(map(format_found, found))


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def expect_on_the_first_screen(page, *elements):
    page.evaluate("scrollTo(0, 0)")
    for element in (*elements, status(page), phrases(page)):
        expect(element).to_be_in_viewport(ratio=0.99)
    assert status(page).evaluate("field => field.scrollHeight <= field.clientHeight + 2")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def assert_shows(content, photo, found):
    """The JPEG is far nearer to the photo with these boxes than to the photo with none."""
    seen = Image.open(io.BytesIO(content))
    pictures = seen, draw_found(photo, found).resize(seen.size), photo.resize(seen.size)
    shown, drawn, plain = (np.asarray(each, int) for each in pictures)
    ink = np.abs(drawn - plain).max(-1) > 40
    assert np.abs(shown - drawn)[ink].mean() < np.abs(shown - plain)[ink].mean() / 2


@both_screens
def test_the_boxes_or_the_error_are_in_view_with_the_phrases(visit, ground, screen):
    page, (photo, _) = visit(screen), squares(1, (600, 400))
    ask(page, "the red square")
    upload(page, b"some notes", "notes.txt")
    expect(status(page)).to_have_value(re.compile(r"^notes\.txt: not an image"))
    expect_on_the_first_screen(page)

    orange = """() => [...document.querySelectorAll("button")].filter(
        button => getComputedStyle(button).backgroundColor == "rgb(249, 115, 22)").length"""
    assert page.evaluate(orange) == 1
    with page.expect_file_chooser() as chooser:
        page.locator("#photo > button").click()
    assert not chooser.value.element.get_attribute("accept")  # so .heic can be chosen

    upload(page, photo)
    expect(result(page)).to_have_value(lines(found := ground(photo, ["the red square"])))
    expect_on_the_first_screen(page, picture := page.locator("#picture img"))
    assert_shows(page.request.get(picture.get_attribute("src")).body(), photo, found)


def test_a_caption_that_ends_after_a_new_photo_is_dropped(visit, ground, server):
    page, (old, _), (new, _) = visit(), squares(1), squares(2, (300, 200))
    upload(page, old)
    expect(status(page)).to_have_value("Now type what to look for.")
    server.hold.touch()
    try:
        press(page, "Caption and ground")
        expect(caption(page)).to_have_value("Writing a caption...")
        upload(page, new)
        ask(page, "my dog")
        expect(result(page)).to_have_value(lines(ground(new, ["my dog"])))
        # The request of the step that would add the caption's phrases.
        with page.expect_response(lambda r: '[null,"my dog"]' in (r.request.post_data or "")):
            server.hold.unlink()
    finally:
        server.hold.unlink(missing_ok=True)
    threshold(page).fill("1")
    expect(status(page)).to_have_value(re.compile("^Not found at a score of 1: "))
    expect(phrases(page)).to_have_value("my dog")
    expect(caption(page)).to_be_hidden()


def test_the_buttons_add_to_the_typed_phrases(visit, ground, tiny_captioner_folder):
    page, asked = visit(), ["a dog", *PHRASES[:3]]
    ask(page, "a dog")
    press(page, "Try an example")
    expect(result(page)).to_have_value(lines(ground(example_photo(), asked)))
    press(page, "Caption and ground")
    sentence = Captioner.load(tiny_captioner_folder)(example_photo())
    expect(caption(page)).to_have_value(sentence)
    nouns = [noun for noun in noun_phrases(sentence) if noun not in asked]
    assert nouns
    expect(result(page)).to_have_value(lines(ground(example_photo(), asked + nouns)))


def test_ctrl_c_deletes_the_uploads_of_an_onnx_models_demo(visit, tmp_path):
    with running_demo(tmp_path, "--model", ONNX) as demo:
        (others := demo.uploads / "of-another-app.png").touch()
        page, (photo, _) = visit(demo=demo), squares(1)
        expect(page.get_by_label("Every instance")).to_be_disabled()
        upload(page, photo)
        ask(page, "dog")
        expect(result(page)).to_have_value(lines(Grounder.load(ONNX)(photo, ["dog"])))
        expect(page.locator("#maps")).to_be_hidden()
        download(page, "Download JSON")
        assert list(demo.uploads.rglob("photo.png"))
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0 and files_in(demo.uploads) == [others]


def test_a_refused_or_hung_download_holds_up_neither_visitors_nor_sigterm(visit, tmp_path):
    flags, (photo, _) = ("--model", ONNX, "--captioner", "ada/captioner"), squares(1)
    with SlowHub() as hub, running_demo(tmp_path, *flags, **hub.variables(tmp_path)) as demo:
        page, hub.refuses = visit(demo=demo), True
        upload(page, photo)
        expect(status(page)).to_have_value("Now type what to look for.")
        press(page, "Caption and ground")
        expect(caption(page)).to_have_value(
            "No caption: the Hub refused the captioner's download (HTTP 403). Press again to retry."
        )
        hub.refuses = False
        press(page, "Caption and ground")
        expect(caption(page)).to_have_value(progress := re.compile(r"\d+ s, 2\d MB downloaded"))
        expect(caption(page)).to_be_in_viewport()

        upload(other := visit(demo=demo), photo)
        for each in other, page:
            ask(each, "dog")
            expect(result(each)).to_have_value(re.compile(r"^dog: \["))
        expect(caption(page)).to_have_value(progress)
        assert list(demo.uploads.rglob("photo.png"))
        demo.terminate()
        assert demo.wait(60) == 0 and not files_in(demo.uploads)


def test_a_load_that_stalls_or_fails_gives_a_cause_with_no_path(monkeypatch, tmp_path):
    monkeypatch.setattr(captions, "REPORT_SECONDS", 0.01)
    monkeypatch.setattr(captions, "STALL_SECONDS", 0)
    released = threading.Event()
    loader = captions.Captions(lambda: released.wait() and Captioner.load(tmp_path))
    with pytest.raises(PamlError, match="has stalled"):
        list(loader.load())
    monkeypatch.setattr(captions, "STALL_SECONDS", 600)
    released.set()
    with pytest.raises(PamlError, match=r"^No caption: the captioner[^/]*$"):
        list(loader.load())


@both_screens
def test_the_picture_and_the_json_download_at_the_photos_size(visit, ground, screen, tmp_path):
    size = (900, 1500) if screen == PHONE else (96, 160)  # the screen shows neither as it is
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    squares(1, size[::-1])[0].save(path := tmp_path / "my café.jpg", exif=exif)
    page = visit(screen)
    upload(page, path.read_bytes(), path.name)
    for phrase in "a dog", "the red square":
        ask(page, phrase)
        expect(result(page)).to_have_value(lines(found := ground(path, [phrase])))
        name, content = download(page, "Download JSON")
        assert name == "my café-boxes.json" and json.loads(content) == {
            **{"image": path.name, "width": size[0], "height": size[1]},
            **{"threshold": 0, "all_instances": False, "boxes": near(found)},
        }
    name, content = download(page, "Download picture")
    assert name == "my café-boxes.jpg" and Image.open(io.BytesIO(content)).size == size
    assert_shows(content, load_photo(path), found)
    expect(page.get_by_text(f"in {size[0]} × {size[1]} pixels")).to_be_visible()


def test_a_cleared_or_wild_threshold_breaks_nothing(visit, ground):
    page, (photo, _) = visit(), squares(1)
    upload(page, photo)
    ask(page, "a dog")
    for number in "", "-3":
        threshold(page).fill("7")
        expect(status(page)).to_have_value(re.compile("^Not found at a score of 1:"))
        threshold(page).fill(number)
        expect(result(page)).to_have_value(lines(ground(photo, ["a dog"])))
    expect(page.locator(".error")).to_have_count(0)


@both_screens
def test_a_phrase_that_is_left_out_is_named_in_view_and_has_no_map(visit, ground, screen):
    page, (photo, _) = visit(screen), squares(1, (300, 1200))
    rows = ground(photo, ["a dog", "the red square", "blue", "left", "the green square"])
    weak, *_, strong = sorted(rows, key=lambda row: row["score"])
    upload(page, photo)
    ask(page, weak["phrase"], strong["phrase"])
    expect(maps := page.locator("#maps img")).to_have_count(2)
    threshold(page).fill(f"{(weak['score'] + strong['score']) / 2:.6f}")
    named = re.escape(f'"{weak["phrase"]}" ({weak["score"]:.2f})')
    expect(status(page)).to_have_value(re.compile(f"^Not found at a score of .*: {named}$"))
    expect_on_the_first_screen(page, page.locator("#picture img"))
    expect(maps).to_have_count(1)
    expect(maps).to_have_attribute("alt", strong["phrase"])
    expect(result(page)).to_have_value(format_found(strong))


def test_the_switch_gives_every_instance_from_the_models_own_threshold(visit, ground):
    page, (photo, _), asked = visit(), squares(1), ["a square", "a dog"]
    upload(page, photo)
    ask(page, *asked)
    page.get_by_label("Every instance").check()
    expect(threshold(page)).to_have_value(f"{ground.choose_threshold(None, True):g}")
    threshold(page).fill("0.01")
    found = ground(photo, asked, 0.01, all_instances=True)
    assert len(found) > 2
    expect(result(page)).to_have_value(lines(found))
    page.get_by_label("Every instance").uncheck()
    expect(result(page)).to_have_value(lines(ground(photo, asked)))


def test_two_visitors_each_get_their_own_photos_boxes(visit, ground):
    visitors = [
        (visit(), squares(seed, size)[0]) for seed, size in ((1, (600, 400)), (2, (90, 300)))
    ]
    for page, photo in visitors:
        upload(page, photo)  # under the same name
    for phrase in ("a dog", "the blue square"):
        for page, _ in visitors:
            ask(page, phrase)
        for page, photo in visitors:
            expect(result(page)).to_have_value(lines(ground(photo, [phrase])))


@pytest.mark.filterwarnings("ignore:.*is cut from")
def test_a_bad_upload_shows_its_cause_and_text_stays_text(visit, ground):
    page, (photo, _) = visit(), squares(3)
    upload(page, b"<script>document.title='run'</script>", "<b>$x$.png")
    expect(status(page)).to_have_value(re.compile(r"^[^/]*\.png: not an image"))
    upload(page, photo, """<img src=x onerror="document.title='run'">.png""")
    ask(page, ODD)
    expect(result(page)).to_have_value(lines(ground(photo, [ODD])))
    expect(page.locator("#maps")).to_contain_text(ODD)
    threshold(page).fill("1")
    expect(status(page)).to_have_value(re.compile(re.escape(ODD)))
    assert page.title() == "PAML" and not page.locator("img[src=x]").count()


@pytest.mark.parametrize(
    ("flags", "options"),
    [([], {}), (["--all", "--threshold", 0.01], {"all_instances": True, "threshold": 0.01})],
)
def test_the_api_gives_the_boxes_of_paml_ground(
    client, paml, tiny_base_folder, tmp_path, flags, options
):
    asked, photo = ["the woman", "a red square"], tmp_path / "large.jpg"
    load_photo(example_photo()).resize((2000, 1500)).save(photo)  # decoded at half its size
    _, out, _ = paml("ground", photo, *asked, "--model", tiny_base_folder, "--json", *flags)
    expected = json.loads(out)
    assert len(expected) >= 2
    for given in asked, "\n".join(asked):
        assert client.predict(handle_file(photo), given, api_name="/ground", **options) == near(
            expected
        )


def test_the_api_names_the_cause_of_bad_input(client, server):
    for changes, cause in [
        ({"photo": handle_file(__file__)}, r"^test_demo\.py: not an image"),
        ({"photo": None}, "Upload the photo"),
        ({"phrases": []}, "no phrase"),
        ({"phrases": ["dog", " "]}, "phrase 2 is empty"),
        ({"phrases": [["dog"]]}, "a list of strings"),
        ({"phrases": ["dog"] * 13}, "takes 12"),
        ({"threshold": 45}, "from 0 to 1"),
        ({"all_instances": "no"}, "True or False"),
    ]:
        arguments = {"photo": handle_file(example_photo()), "phrases": ["dog"]} | changes
        with pytest.raises(AppError, match=cause):
            client.predict(api_name="/ground", **arguments)
    assert "Traceback" not in server.log.read_text()


def test_no_url_or_path_of_a_visitors_is_opened(visit, client, server, tmp_path):
    squares(1)[0].save(private := tmp_path / "private.png")
    page, [own] = visit(), server.uploads.glob("paml-*")
    api, roundabout = f"{server.address}gradio_api", own / os.path.relpath(private, own)
    events = [each for each in client.config["dependencies"] if each["backend_fn"]]
    with SlowHub() as hub:
        for place in f"{hub.url}/photo.png", str(private), str(roundabout):
            with pytest.raises(AppError, match="opens no URL or path"):
                client.predict(place, ["dog"], api_name="/ground")
            file = {"path": place, "meta": {"_type": "gradio.FileData"}}
            for event in events:
                body = {"data": [file] * len(event["inputs"]), "session_hash": "visitor"}
                reply = page.request.post(
                    f"{api}/queue/join", data=body | {"fn_index": event["id"]}
                )
                assert reply.status == 422 and "opens no URL or path" in reply.text()
            reply = page.request.post(f"{api}/run/ground", data={"data": [file, ["dog"], 0, False]})
            assert reply.status == 422
            for route in "file=", "file/":
                assert page.request.get(f"{api}/{route}{place}").status == 403
        with pytest.raises(ValidationError, match="opens no URL or path"):
            client.predict(handle_file(f"{hub.url}/photo.png"), ["dog"], api_name="/ground")

        upload(page, squares(2)[0])
        ask(page, f"{hub.url}/photo.png", str(private))
        expect(result(page)).to_have_value(re.compile(re.escape(f"{private}: [")))
        assert not hub.requests and not list(own.rglob(private.name))


def test_it_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_a_new_phrase_reuses_the_encoded_photo(ground, tmp_path, monkeypatch):
    paths = [str(tmp_path / f"{seed}.png") for seed in range(2)]
    for seed, path in enumerate(paths):
        squares(seed)[0].save(path)
    calls, encode = [], ground.encode
    monkeypatch.setattr(ground, "encode", lambda photo: calls.append(photo) or encode(photo))
    models, kept = Models(ground, None), None
    for path, text in [(0, "dog"), (0, "dog\n\n red"), (0, "\u200b"), (1, "dog " * 60)]:
        kept = (view := models.view(kept, paths[path], text, 0)).upload
    assert len(calls) == 2 and "is cut from" in view.status
