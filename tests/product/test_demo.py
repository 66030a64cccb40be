"""`paml demo` as a real process, in a real browser, from curl and through `gradio_client`."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil
import pytest
from demo_support import (
    Held,
    SlowHub,
    ask,
    caption,
    download,
    drag,
    drop,
    phrases,
    picture,
    png,
    press,
    result,
    running_demo,
    status,
    switch,
    threshold,
    upload,
)
from fastapi import FastAPI
from fastapi.testclient import TestClient
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError, ValidationError
from PIL import ExifTags, Image, ImageColor
from playwright.sync_api import expect, sync_playwright

from paml import Captioner, Grounder, PamlError
from paml.apps.demo import api, captions
from paml.apps.demo.backend import Models
from paml.apps.demo.page import Page
from paml.apps.drawing import colour_of, draw_found, format_found
from paml.captioning.noun_phrases import noun_phrases
from paml.core.example import PHRASES, example_photo
from paml.grounding.examples import Example, Examples
from paml.processing.photos import load_photo
from support import ROOT, near, squares

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
ODD = """<img src=x onerror="document.title='run'"> $x$ {{7*7}} ../ dog"""
PHONE, DESKTOP = (390, 720), (1280, 720)
STORED = ROOT / "tests" / "stored"
both_screens = pytest.mark.parametrize("screen", [PHONE, DESKTOP], ids=["phone", "desktop"])
# A signal makes the next pause in a download count as a stall.
IMPATIENT = """
from paml.apps.demo import captions
signal.signal(signal.SIGUSR1, lambda *_: setattr(captions, "STALL_SECONDS", 0))
"""
NO_CAPTIONER = "from paml.core import downloads; downloads.CAPTIONER /= 'left out'"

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
def server(tiny_base_folder, tiny_captioner_folder, tiny_sam_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    flags = "--model", tiny_base_folder, "--captioner", tiny_captioner_folder
    flags += "--mask-model", tiny_sam_folder, "--mask-size", "64"
    with running_demo(folder, *flags) as process:
        yield process


@pytest.fixture
def visit(browser, request):
    """Opens the demo as a new visitor. A request to another host fails the test, as does an
    error in the page or a traceback in the server's log.
    """
    requests, visits, errors = [], [], []

    def open_page(screen=PHONE, demo=None):
        demo, page = demo or request.getfixturevalue("server"), browser.new_page()
        visits.append((page, demo))
        page.set_viewport_size(dict(zip(("width", "height"), screen, strict=True)))
        page.on("request", lambda sent: requests.append(urlsplit(sent.url)))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(demo.address)
        expect(status(page)).to_have_value("Choose a photo first.")
        return page

    yield open_page
    for page, _ in visits:
        page.close()
    hosts = {urlsplit(demo.address).netloc for _, demo in visits}
    assert {url.netloc for url in requests if url.netloc} == hosts and not errors
    for _, demo in visits:
        assert "Traceback" not in demo.log.read_text()


@pytest.fixture(scope="module")
def client(server):
    client = Client(server.address, verbose=False, analytics_enabled=False)
    yield client
    client.close()


@pytest.fixture(scope="module")
def ground(tiny_base_folder, tiny_sam_folder):
    return Grounder.load(tiny_base_folder, "cpu", mask_model=tiny_sam_folder, mask_size=64)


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


def assert_shows(content, photo, found, **options):
    """The JPEG is far nearer to the photo with these boxes than to the photo with none."""
    seen = Image.open(io.BytesIO(content))
    pictures = seen, draw_found(photo, found, **options).resize(seen.size), photo.resize(seen.size)
    shown, drawn, plain = (np.asarray(each, int) for each in pictures)
    ink = np.abs(drawn - plain).max(-1) > 40
    assert np.abs(shown - drawn)[ink].mean() < np.abs(shown - plain)[ink].mean() / 2


@both_screens
def test_the_boxes_or_what_is_wrong_are_in_view_with_the_phrases(visit, ground, screen):
    page, (photo, _) = visit(screen), squares(1, (600, 400))
    ask(page, "the red square")
    upload(page, b"some notes", "notes.txt")
    expect(status(page)).to_have_value(re.compile(r"^notes\.txt: not an image.*JPEG, PNG"))
    expect_on_the_first_screen(page)

    orange = """() => [...document.querySelectorAll("button")].filter(
        button => getComputedStyle(button).backgroundColor == "rgb(249, 115, 22)").length"""
    assert page.evaluate(orange) == 1
    for target in "#photo > button", "#picture":
        with page.expect_file_chooser() as chooser:
            page.locator(target).click()
        assert not chooser.value.element.get_attribute("accept")  # so .heic can be chosen

    assert drop(page, "#picture", photo)
    expect(result(page)).to_have_value(lines(found := ground(photo, ["the red square"])))
    expect_on_the_first_screen(page, picture(page))
    content = page.request.get(picture(page).get_attribute("src")).body()
    frame = page.locator("#picture").evaluate("frame => [frame.clientWidth, frame.clientHeight]")
    assert_shows(content, photo, found, frame=frame)

    # A label is the only place where 30 pixels in a row, for rows on end, have the box's colour.
    colour, scale = (
        ImageColor.getrgb(colour_of("the red square")),
        min(np.divide(frame, photo.size)),
    )
    is_ink = np.abs(np.asarray(Image.open(io.BytesIO(content)), int) - colour).max(-1) < 60
    assert (is_ink.sum(1) > 30).sum() * scale >= 19

    picture(page).click()
    large = page.locator("dialog img")
    assert large.bounding_box()["width"] > 1.4 * 600 * scale
    page.mouse.click(200, 360)
    expect(large).to_have_count(0)

    photo, _ = squares(1, (300, 1200))
    assert drop(page, "#heading", photo)
    rows = ground(photo, ["a dog", "the red square", "blue", "left", "the green square"])
    weak, *_, strong = sorted(rows, key=lambda row: row["score"])
    ask(page, weak["phrase"], strong["phrase"])
    expect(result(page)).to_have_value(lines([weak, strong]))
    expect(maps := page.locator("#maps img")).to_have_count(2)
    threshold(page).fill(f"{(weak['score'] + strong['score']) / 2:.6f}")
    named = re.escape(f'"{weak["phrase"]}" ({weak["score"]:.2f})')
    expect(status(page)).to_have_value(re.compile(f"^Not found at a score of .*: {named}$"))
    expect_on_the_first_screen(page, picture(page))
    expect(maps).to_have_count(1)
    expect(maps).to_have_attribute("alt", strong["phrase"])
    expect(result(page)).to_have_value(format_found(strong))


def test_added_phrases_go_with_their_photo_and_none_is_dropped_unsaid(
    visit, ground, tiny_captioner_folder
):
    page, asked, (photo, _) = visit(), ["a dog", *PHRASES[:3]], squares(1)
    ask(page, "a dog")
    press(page, "Try an example")
    expect(result(page)).to_have_value(lines(ground(example_photo(), asked)))
    press(page, "Caption and ground")
    sentence = Captioner.load(tiny_captioner_folder)(example_photo())
    expect(caption(page)).to_have_value(sentence)
    nouns = [noun for noun in noun_phrases(sentence) if noun not in asked]
    assert nouns
    expect(phrases(page)).to_have_value("\n".join(asked + nouns))

    ask(page, "a dog", "the tall woman", *asked[2:], *nouns)  # an edit makes a phrase one's own
    upload(page, photo)
    expect(result(page)).to_have_value(lines(ground(photo, ["a dog", "the tall woman"])))
    expect(caption(page)).to_be_hidden()

    ask(page, *(many := ["cat, dog, bird", *(f"thing {number}" for number in range(8))]))
    press(page, "Try an example")
    expect(note := page.get_by_label("Not added")).to_have_value(
        "Not added, as the demo takes 12 phrases: her hair, an orange suit"
    )
    expect(result(page)).to_have_value(lines(ground(example_photo(), [*many, "the woman"])))
    press(page, "Caption and ground")
    expect(note).to_have_value(f"Not added, as the demo takes 12 phrases: {', '.join(nouns)}")
    expect(phrases(page)).to_have_value("\n".join([*many, "the woman"]))


def test_nothing_of_the_last_photo_shows_while_a_new_one_is_worked_on(visit, ground):
    page, (old, _), (new, _) = visit(), squares(1), squares(2, (300, 200))
    upload(page, old)
    ask(page, "a dog")
    expect(result(page)).to_have_value(lines(ground(old, ["a dog"])))
    uploads, answers = Held(page, "upload"), Held(page, "run/")
    press(page, "Caption and ground")
    answers.wait()
    late_caption = answers.waiting.pop()
    ask(page, "my dog")
    answers.wait()
    old_result = [picture(page), result(page), page.get_by_text("Download JSON")]

    def expect_no_result():
        for element in old_result:
            expect(element).to_be_hidden()

    upload(page, new)
    expect_no_result()
    uploads.release()
    expect(status(page)).to_have_value("Working on the photo...")
    expect_no_result()
    late_caption.continue_()
    late_caption.request.response().finished()
    answers.release_one()  # the old photo's
    answers.wait()
    expect(status(page)).to_have_value("Working on the photo...")
    expect_no_result()
    answers.release_one()
    expect(result(page)).to_have_value(lines(ground(new, ["my dog"])))
    expect(phrases(page)).to_have_value("my dog")
    expect(caption(page)).to_be_hidden()

    ask(page, "blue")
    answers.wait()
    answers.is_open = True  # so the download overtakes the answer
    _, content = download(page, "Download JSON")
    assert json.loads(content)["boxes"] == near(ground(new, ["blue"]))
    answers.release()


def test_a_time_offline_loses_nothing(visit, ground):
    page, (photo, _), (other, _) = visit(), squares(1), squares(2, (300, 200))
    upload(page, photo)
    ask(page, "a dog")
    expect(result(page)).to_have_value(lines(ground(photo, ["a dog"])))
    for step, shown in (lambda: ask(page, "blue"), photo), (lambda: upload(page, other), other):
        page.context.set_offline(True)
        try:
            step()
            expect(notice := page.get_by_text("No connection to the demo")).to_be_in_viewport()
        finally:
            page.context.set_offline(False)
        expect(result(page)).to_have_value(lines(ground(shown, ["blue"])))
        expect(notice).to_be_hidden()


def test_a_refusing_or_stalling_hub_a_stop_and_a_restart_leave_the_page_right(visit, tmp_path):
    flags, (photo, _) = ("--model", STORED / "onnx-5"), squares(1)
    expected = lines(Grounder.load(flags[1])(photo, ["dog"], 0.01, all_instances=True))
    assert "\n" in expected
    with (
        SlowHub() as hub,
        running_demo(tmp_path, *flags, prelude=IMPATIENT, **hub.variables(tmp_path)) as demo,
    ):
        (others := demo.uploads / "of-another-app.png").touch()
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

        switch(page).check()
        threshold(page).fill("0.01")
        ask(page, "dog")
        expect(result(page)).to_have_value(expected)
        expect(page.locator("#maps")).to_be_hidden()
        expect(caption(page)).to_have_value(progress)
        demo.send_signal(signal.SIGUSR1)
        expect(caption(page)).to_have_value(re.compile("^The captioner's download has stalled"))
        assert list(demo.uploads.rglob("photo.png"))
        demo.terminate()
        assert demo.wait(60) == 0 and files_in(demo.uploads) == [others]
        assert "Traceback" not in demo.log.read_text()

    ask(page, "dog", "")
    port = urlsplit(demo.address).port
    with running_demo(tmp_path, *flags, prelude=NO_CAPTIONER, port=port) as demo:
        expect(status(page)).to_have_value(re.compile("no longer on the server. Choose it again"))
        upload(page, photo)
        expect(result(page)).to_have_value(expected)
        expect(switch(page)).to_be_checked()
        download(page, "Download JSON")
        assert "Caption and ground" not in page.request.get(f"{demo.address}config").text()
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0 and files_in(demo.uploads) == [others]


def test_the_switch_and_both_apis_give_masks(visit, ground, client, server, tmp_path):
    page, (photo, _) = visit(), squares(1, (600, 400))
    found = ground.add_masks(photo, ground(photo, ["the red square"]), as_rle=True)
    ask(page, "the red square")
    upload(page, photo)
    page.get_by_label("Masks").check()
    expect(result(page)).to_have_value(lines(found))
    assert_shows(download(page, "Download picture")[1], photo, found)

    photo.save(path := tmp_path / "photo.png")
    form = {"data": {"phrases": "the red square", "masks": "true"}, "files": {"photo": png(photo)}}
    for [row] in (
        json.loads(download(page, "Download JSON")[1])["boxes"],
        client.predict(handle_file(path), "the red square", masks=True, api_name="/ground"),
        httpx.post(f"{server.address}ground", **form, trust_env=False).json(),
    ):
        assert row["mask"] == found[0]["mask"]


def test_masks_are_for_the_best_boxes_of_a_crowd(ground, monkeypatch):
    monkeypatch.setattr("paml.apps.demo.backend.MAX_MASKS", 1)
    found, notes = Models(ground, None).find(str(example_photo()), ["dog", "red"], 0, False, True)
    weaker, stronger = sorted(found, key=lambda row: row["score"])
    assert (
        weaker["mask"] is None and stronger["mask"]["size"] == [512, 512] and "best 1" in notes[0]
    )


def test_examples_stay_with_their_visitor_and_outlast_the_photo(visit, ground, tmp_path):
    (photo, boxes), (other, _) = squares(1, (600, 400)), squares(2, (600, 400))
    photo.crop(next(iter(boxes.values()))).save(crop := tmp_path / "crop.png")
    marker, giver, stranger = pages = visit(DESKTOP), visit(), visit()
    for page in pages:
        upload(page, photo)
        expect(status(page)).to_have_value("Now type what to look for.")
        threshold(page).fill("0.01")

    def assert_finds(page, shown, example, box=None):
        own = ground.with_examples(Examples([Example(example, [("example", box)])]))
        expect(result(page)).to_have_value(lines(own(shown, threshold=0.01)))

    press(marker, "Mark an example")
    with marker.expect_request(lambda sent: '[[\\"' in (sent.post_data or "")) as request:
        drag(marker, photo.size, box := [60, 40, 300, 360])
    [[_, marked]] = json.loads(request.value.post_data_json["data"][5])
    marked = np.multiply(marked, photo.size * 2).tolist()
    assert marked == pytest.approx(box, abs=2)
    giver.locator("#examples input[type=file]").set_input_files(crop)
    assert_finds(marker, photo, photo, marked)
    assert_finds(giver, photo, crop)
    expect(marker.locator("dialog")).to_have_count(0)

    switch(stranger).check()
    ask(stranger, "example")
    expect(result(stranger)).to_have_value(lines(ground(photo, ["example"], 0.01, True)))
    upload(marker, other)
    assert_finds(marker, other, photo, marked)
    press(marker, "Clear 1 example")
    expect(status(marker)).to_have_value("Now type what to look for.")


def test_an_example_must_be_an_upload(ground, tmp_path):
    squares(1)[0].save(private := tmp_path / "private.png")
    page = Page(Models(ground, None))
    for marks, cause in [
        ([[str(private), None]], "no longer on the server"),
        ([["example", [0, 0, 2, 1]]], "cannot be read"),
        ([["example", None]] * 6, "cannot be read"),
    ]:
        assert cause in page._view("example", "", 0, True, False, json.dumps(marks)).status


def test_a_model_with_one_box_a_phrase_has_no_switch_to_tick():
    assert Page(Models(Grounder.load(STORED / "onnx-1"), None)).switch.interactive is False


def test_a_load_that_fails_gives_a_cause_with_no_path(monkeypatch, tmp_path):
    monkeypatch.setattr(captions, "REPORT_SECONDS", 60)
    with pytest.raises(PamlError, match=r"^No caption: the captioner[^/]*$"):
        captions.Captions(lambda: Captioner.load(tmp_path)).load(True)


def test_the_picture_and_the_json_download_at_the_photos_size(visit, ground, tmp_path):
    page, exif = visit(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    # The screen shows neither as it is.
    for size, phrase in ((900, 1500), "a dog"), ((96, 160), "the red square"):
        squares(1, size[::-1])[0].save(path := tmp_path / "my café.jpg", exif=exif)
        upload(page, path.read_bytes(), path.name)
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


def test_the_threshold_is_the_models_own_until_the_visitor_gives_a_valid_one(visit, ground):
    page, (photo, _), asked = visit(), squares(1), ["a square", "a dog"]
    upload(page, photo)
    ask(page, *asked)
    switch(page).check()
    expect(threshold(page)).to_have_value(f"{ground.choose_threshold(None, True):g}")
    switch(page).uncheck()
    expect(threshold(page)).to_have_value("0")
    for number in "50", "-3":
        threshold(page).fill(number)
        threshold(page).blur()
        expect(status(page)).to_have_value(re.compile(f"from 0 to 1, such as 0.5, not {number}.$"))
        expect(threshold(page)).to_have_value(number)
    threshold(page).fill("")
    expect(result(page)).to_have_value(lines(ground(photo, asked)))
    threshold(page).fill("0.01")
    switch(page).check()
    found = ground(photo, asked, 0.01, all_instances=True)
    assert len(found) > 2
    expect(result(page)).to_have_value(lines(found))
    switch(page).uncheck()
    expect(result(page)).to_have_value(lines(ground(photo, asked, 0.01)))
    expect(threshold(page)).to_have_value("0.01")
    expect(page.locator(".error")).to_have_count(0)


@pytest.mark.filterwarnings("ignore:.*is cut from")
def test_two_visitors_each_get_their_own_boxes_and_their_text_stays_text(visit, ground):
    visitors = [
        (visit(), squares(seed, size)[0]) for seed, size in ((1, (600, 400)), (2, (90, 300)))
    ]
    for page, photo in visitors:
        upload(page, photo)  # under the same name
    for phrase in ("a dog", "blue"):
        for page, _ in visitors:
            ask(page, phrase)
        for page, photo in visitors:
            expect(result(page)).to_have_value(lines(ground(photo, [phrase])))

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
    client, server, paml, tiny_base_folder, tmp_path, flags, options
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
    fields = {"phrases": asked} | options
    reply = httpx.post(
        f"{server.address}ground", data=fields, files={"photo": photo.read_bytes()}, trust_env=False
    )
    assert reply.json() == near(expected)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_documented_curl_command_works(server, ground, tmp_path):
    [command] = re.findall(r"^curl [^`]*", (ROOT / "docs/grounding.md").read_text("utf-8"), re.M)
    shutil.copy(example_photo(), tmp_path / "photo.jpg")
    command = command.replace("http://127.0.0.1:7860/", f"--noproxy '*' {server.address}")
    out = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True).stdout
    assert json.loads(out) == near(ground(example_photo(), ["a flag", "the woman"]))


def test_the_post_takes_heic_and_names_the_cause_of_bad_input(ground, monkeypatch, tmp_path):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    monkeypatch.setattr(api, "MAX_UPLOAD_MB", 1)
    api.add_post(app := FastAPI(), Models(ground, None))
    client, (photo, _) = TestClient(app), squares(1)

    def saved(kind):
        photo.save(file := io.BytesIO(), kind)
        return file.getvalue()

    def post(content=None, **fields):
        files = {"photo": ("../a.jpg", png(photo) if content is None else content)}
        return client.post("/ground", data={"phrases": "dog"} | fields, files=files)

    assert post(heic := saved("HEIF")).json() == near(ground(heic, ["dog"]))
    assert "is cut from" in json.loads(post(phrases="dog " * 60).headers["PAML-Warnings"])[0]
    endless = {"content-type": "multipart/form-data; boundary=b"}
    for reply, code, cause in [
        (post(b""), 400, "photo: not an image that the demo can open"),
        (post(saved("EPS")), 400, "not an image that the demo can open"),
        (post(saved("JPEG")[:-99]), 400, "photo: truncated"),
        (post(phrases=" "), 400, "no phrase"),
        (post(phrases=["dog"] * 13), 400, "takes 12"),
        *((post(threshold=bad), 400, "from 0 to 1") for bad in ("50", "nan", "0,5", "")),
        (post(threshold=["0.1", "0.2"]), 400, "more than once"),
        (post(treshold="0.5"), 400, "no field 'treshold'"),
        (post(all_instances="maybe"), 400, "True or False"),
        (client.post("/ground", json={"phrases": ["dog"]}), 400, "-F photo=@"),
        (post(bytes(1 << 20)), 413, "up to 1 MB"),
        (client.post("/ground", content=iter([bytes(2 << 20)]), headers=endless), 413, "1 MB"),
    ]:
        assert reply.status_code == code and cause in reply.json()["detail"]
    assert not any(tmp_path.iterdir())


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


def test_no_url_or_path_of_a_visitors_is_opened(client, server, tmp_path):
    squares(1)[0].save(private := tmp_path / "private.png")
    [own], web = (
        server.uploads.glob("paml-*"),
        httpx.Client(base_url=server.address, trust_env=False),
    )
    roundabout = own / os.path.relpath(private, own)
    events = [each for each in client.config["dependencies"] if each["backend_fn"]]
    with SlowHub() as hub, web:
        for place in f"{hub.url}/photo.png", str(private), str(roundabout):
            with pytest.raises(AppError, match="opens no URL or path"):
                client.predict(place, ["dog"], api_name="/ground")
            reply = web.post("ground", files={"photo": (None, place), "phrases": (None, "dog")})
            assert reply.status_code == 400 and "opens no URL or path" in reply.text
            file = {"path": place, "meta": {"_type": "gradio.FileData"}}
            for event in events:
                body = {"fn_index": event["id"], "session_hash": "visitor"}
                for route in "queue/join", "run/predict", "api/predict", "call/ground":
                    data = [file] * len(event["inputs"])
                    reply = web.post(f"gradio_api/{route}", json=body | {"data": data})
                    assert reply.status_code == 422 and "opens no URL or path" in reply.text
                if not event["queue"]:  # the page's own, which name the photo in a text
                    data = [place, "dog", 0, False, False, "", None][: len(event["inputs"])]
                    reply = web.post("gradio_api/run/predict", json=body | {"data": data})
                    assert "no longer on the server" in reply.text
            for route, code in ("file=", 403), ("file/", 403), ("proxy=", 404):
                assert web.get(f"gradio_api/{route}{place}").status_code == code
        with pytest.raises(ValidationError, match="opens no URL or path"):
            client.predict(handle_file(f"{hub.url}/photo.png"), ["dog"], api_name="/ground")
        for route in "process_recording", "component_server", "run-history/connect":
            assert web.post(f"gradio_api/{route}", json={}).status_code in (404, 405)

        def ask_for(phrase):
            files = {"photo": png(squares(2)[0])}
            return web.post("ground", data={"phrases": phrase}, files=files).text

        assert hub.url[:20] in ask_for(f"{hub.url}/photo.png")
        while_there = ask_for(str(private))
        private.unlink()
        assert ask_for(str(private)) == while_there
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
