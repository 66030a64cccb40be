"""Each way to hand over a photo or phrases, at each public edge. URLs are on a loopback server."""

import base64
import gzip
import io
import json
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import datasets
import huggingface_hub
import numpy as np
import pillow_heif
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from transformers import AutoModel, pipeline
from transformers.dynamic_module_utils import get_imports

from paml import Captioner, Grounder, PamlError, load_corpus
from paml.processing import photo_download
from paml.processing.photos import load_photo, photo_size
from support import ROOT, free_port, run_python, squares, tiny_processor, train_in_process

PHOTO, PHRASES = squares(4)[0], ["the red square", "a dog"]
PHOTO.save(buffer := io.BytesIO(), "PNG")
PNG = buffer.getvalue()
BASE64 = base64.b64encode(PNG).decode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.headers.append(dict(self.headers))
        name = self.path.split("?")[0][1:]
        ok, moved = b"HTTP/1.0 200 OK\r\n", b"HTTP/1.0 302 Found\r\nLocation: "
        zipped = ok + b"Content-Encoding: gzip\r\n\r\n"
        start, repeated = {
            "gzip": (zipped + gzip.compress(PNG), b""),
            "gzip-bomb": (zipped + gzip.compress(bytes(1_000_000)), b""),
            "gzip-twice": (
                zipped.replace(b"gzip", b"gzip, gzip") + gzip.compress(gzip.compress(PNG)),
                b"",
            ),
            "not-gzip": (zipped + PNG, b""),
            "a.png": (ok + b"\r\n" + PNG, b""),
            "caf%C3%A9%201.png": (ok + b"\r\n" + PNG, b""),
            "moved": (moved + b"/a.png\r\n\r\n", b"a body with no end"),
            "circle": (moved + b"/circle\r\n\r\n", b""),
            "ftp": (moved + b"ftp://127.0.0.1:%d/\r\n\r\n" % self.server.server_port, b""),
            "file": (moved + b"file:///a.png\r\n\r\n", b""),
            "page": (ok + b"\r\n<html>", b""),
            "cut": (ok + b"Content-Length: %d\r\n\r\n" % len(PNG) + PNG[:100], b""),
            "not-http": (b"nonsense " * 999 + b"\r\n", b""),
            "slow-head": (ok + b"Server: ", b"x"),
            "slow-body": (ok + b"\r\n", b"x"),
            "huge": (ok + b"Content-Length: 9000000000\r\n\r\n", b"x"),
            "endless": (ok + b"\r\n", bytes(100_000)),
        }.get(name, (b"HTTP/1.0 404 Not Found\r\n\r\n", b""))
        with suppress(ConnectionError):
            self.wfile.write(start)
            while repeated and not self.server.is_over.wait(0.02):
                self.wfile.write(repeated)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.headers, server.is_over = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_over.set()
        server.shutdown()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    return tmp_path / "a.png"


@pytest.fixture(scope="module")
def ground(tiny_base_folder):
    return Grounder.load(tiny_base_folder, "cpu")


@pytest.fixture(scope="module")
def edges(ground, tiny_base_folder, tiny_captioner_folder):
    """Each takes a photo and phrases, and gives plain values."""
    caption = Captioner.load(tiny_captioner_folder, "cpu")
    grounding, detect = (
        pipeline(task, model=tiny_base_folder, trust_remote_code=True, device="cpu")
        for task in ("visual-grounding", "zero-shot-object-detection")
    )

    def plain(processor):
        return lambda *given: [each.tolist() for each in processor(*given).values()]

    return {
        "Grounder": ground,
        "Captioner": lambda photo, _: caption(photo, beams=1),
        "processor": plain(ground.processor),
        "captioner's processor": plain(caption.processor),
        "grounding pipeline": grounding,
        "detection pipeline": lambda photo, labels: detect(photo, labels, threshold=0),
    }


def heic(path, orientation=1):
    """Lossless, and written without teaching Pillow the format."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PHOTO.transpose(Image.Transpose.ROTATE_90) if orientation == 6 else PHOTO
    options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0, "exif": exif.tobytes()}
    pillow_heif.encode("RGB", stored.size, stored.tobytes(), path, **options)
    return path


def test_each_kind_of_photo_gives_what_its_path_gives(edges, path, server):
    phone = heic(path.with_name("phone.heic"))
    for name, edge in edges.items():
        expected, written = edge(path, PHRASES), io.BytesIO()
        written.write(PNG)
        with path.open("rb") as file, urlopen(f"{server.url}/a.png") as stream:
            sources = [
                *(PNG, bytearray(PNG), memoryview(PNG), written, file, file, stream),
                *(f"{server.url}/{end}" for end in ("a.png?size=2", "moved", "gzip", "café 1.png")),
                *(BASE64, BASE64.encode(), f"data:image/png;base64,{BASE64}"),
                base64.encodebytes(PNG).decode(),
                base64.urlsafe_b64encode(PNG).decode().rstrip("="),
                *(phone, phone.read_bytes(), np.array(PHOTO)),
            ]
            for number, source in enumerate(sources):
                assert edge(source, PHRASES) == expected, (name, number)


def test_batches_of_one_and_arrays_of_phrases(edges, path):
    tensor = torch.from_numpy(np.array(PHOTO)).permute(2, 0, 1)
    for name, edge in edges.items():
        expected = edge(path, PHRASES)
        for batch in [PNG], np.array(PHOTO)[None], tensor[None]:
            found = edge(batch, PHRASES)
            assert list(found) == [expected] if "pipeline" in name else found == expected, name
        for phrases in np.array(PHRASES), np.array([PHRASES]), [np.array(PHRASES)], [PHRASES]:
            assert repr(edge(path, phrases)) == repr(expected), name
    with pytest.raises(PamlError, match="one photo, not a batch of 2"):
        edges["Grounder"]([path, path], PHRASES)


def test_a_photos_path_is_no_phrase(edges, path):
    for name in "Grounder", "processor", "grounding pipeline", "detection pipeline":
        with pytest.raises(ValueError, match="is a path or a URL"):
            edges[name](path, [str(path)])


@pytest.mark.parametrize("task", ["visual-grounding", "zero-shot-object-detection"])
def test_a_grids_pipelines_keep_the_limit_on_a_download(task, tiny_folder, server):
    model = AutoModel.from_pretrained(tiny_folder, trust_remote_code=True)
    for given in tiny_folder, model:
        with pytest.raises(ValueError, match="over the limit of 200,000,000 bytes"):
            pipeline(task, model=given, trust_remote_code=True)(f"{server.url}/huge", PHRASES)


def test_a_jpeg_in_base64_is_not_taken_for_the_path_that_it_resembles():
    PHOTO.save(jpeg := io.BytesIO(), "JPEG")
    text = base64.b64encode(jpeg.getvalue()).decode()
    assert text.startswith("/") and load_photo(text) == load_photo(jpeg)


@pytest.mark.parametrize("white", [1, 255])
def test_what_a_bicubic_resize_overshot_is_clipped(white):
    pixels = torch.from_numpy(np.array(PHOTO)).permute(2, 0, 1)[None] / 255
    resized = F.interpolate(pixels * white, scale_factor=2.3, mode="bicubic")
    assert resized.min() < -0.05 * white and resized.max() > 1.05 * white
    assert load_photo(resized) == load_photo(resized.clamp(0, white))


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0.45, 0.22), (0.1, 0.3), (0.45, 1 / 255)])
def test_normalised_pixels_are_still_refused(mean, std):
    with pytest.raises(PamlError, match="unnormalised"):
        load_photo((np.array(PHOTO) / 255 - mean) / std)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ("gone.png", "HTTP 404"),
        ("circle", "HTTP 302"),
        ("ftp", "HTTP 302"),
        ("file", "HTTP 302"),
        ("gzip-bomb", "over the limit of 150,000 bytes"),
        ("gzip-twice", "not an image"),
        ("not-gzip", "the download failed"),
        ("page", "not an image"),
        ("cut", "truncated"),
        ("not-http", "the download failed"),
        ("slow-head", "not downloaded within 0.3 seconds"),
        ("slow-body", "not downloaded within 0.3 seconds"),
        ("huge", "over the limit of 150,000 bytes"),
        ("endless", "over the limit of 150,000 bytes"),
    ],
)
def test_a_bad_url_gets_one_line(paml, server, monkeypatch, end, cause):
    monkeypatch.setattr(photo_download, "MAX_BYTES", 150_000)
    if "slow" in end:
        monkeypatch.setattr(photo_download, "DEADLINE", 0.3)
    status, out, err = paml("ground", f"{server.url}/{end}", "a dog")
    assert (status, out) == (1, "") and err.startswith(f"error: {server.url}/{end}: ")
    assert cause in err and err.count("\n") == 1 and len(err) < 200


def test_a_download_carries_nothing_of_the_hubs_and_works_in_offline_mode(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setitem(huggingface_hub.get_session().headers, "Authorization", "Bearer hf_secret")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load_photo(f"{server.url}/moved").tobytes() == PHOTO.tobytes()
    assert len(server.headers) == 2 and "hf_secret" not in str(server.headers)


def test_an_error_quotes_at_most_a_line(path, server):
    with path.open() as as_text:
        cases = [
            (f"http://127.0.0.1:{free_port()}/a.png", "Connection refused"),
            ("http://", "the download failed"),
            (f"{server.url}/gone?{'x' * 5000}", "HTTP 404"),
            ("abcd" * 100_000, "not an image"),
            (BASE64[:-100], "truncated"),
            (f"data:image/png;base64,{BASE64[:101]}", "truncated"),
            ("a line\n" * 10_000, "too long"),
            ("photos/holiday", "no such file"),
            (b"\0" * 100_000, "not an image"),
            (b"", "empty"),
            (as_text, '"rb"'),
        ]
        for source, cause in cases:
            with pytest.raises(PamlError, match=cause) as caught:
                load_photo(source)
            assert len(str(caught.value)) < 200 and "\n" not in str(caught.value)


@pytest.mark.parametrize("command", ["ground", "caption", "explain"])
def test_a_command_takes_a_url_once_and_base64(
    paml, command, path, server, tiny_folder, tiny_captioner_folder
):
    picture = path.with_name("out.png")
    flags = {
        "ground": ["a dog", "--model", tiny_folder, "--out", picture],
        "caption": ["--model", tiny_captioner_folder, "--grounding-model", tiny_folder, "--ground"],
        "explain": ["a dog", "--model", tiny_folder, "--out", path.with_name("seen")],
    }[command]
    shown = {"ground": picture, "caption": path, "explain": path.with_name("seen") / "stages.png"}
    sources = [path, f"{server.url}/a.png", *[BASE64] * (command != "explain")]
    runs = [(*paml(command, s, *flags)[:2], shown[command].read_bytes()) for s in sources]
    assert runs[0][0] == 0 and runs[0][1] and runs == [runs[0]] * len(sources)
    assert server.requests == ["/a.png"]


def test_a_path_and_a_collated_row_are_never_fetched_or_decoded(ground, server):
    for text in f"{server.url}/a.png", BASE64, f"data:image/png;base64,{BASE64}":
        rows = [{"image": text, "phrase": "a dog", "box": None}]
        reads = (ground.encode, Path(text)), (photo_size, text), (ground.processor.collate, rows)
        for read, given in reads:
            with pytest.raises(PamlError, match=r"no such file|too long"):
                read(given)
    assert server.requests == []


def test_annotations_never_cause_a_download(paml, server, tiny_folder, tmp_path):
    for seed in range(3):
        squares(seed)[0].save(tmp_path / f"{seed}.png")
    heic(tmp_path / "phone.heic")
    on_disk = ["0.png", "1.png", f"{server.url}/2.png", "phone.heic"]
    absent = [f"{server.url}/a.png", BASE64, f"data:image/png;base64,{BASE64}"]
    rows = [{"image": name, "phrase": "a dog", "box": [5, 5, 40, 40]} for name in on_disk + absent]
    (data := tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))

    corpus = load_corpus(data)
    assert len(corpus.rows) == 4 and len(corpus.findings.missing_photos) == 3
    assert len(tiny_processor().collate(list(corpus.rows))["pixel_values"]) == 4
    _, out, _ = paml("evaluate", "--data", data, "--model", tiny_folder, "--json", "--no-store")
    assert json.loads(out)["count"] == 4
    flags = "--init", tiny_folder, "--output", tmp_path / "run", "--max-steps", 1
    assert train_in_process("--data", data, *flags) == 0

    features = {"image": datasets.Image(), "phrase": datasets.Value("string")}
    features["box"] = datasets.List(datasets.Value("int32"))
    table = datasets.Dataset.from_list([rows[0], rows[4]], datasets.Features(features))
    pyarrow.parquet.write_table(table.data.table, tmp_path / "boxes.parquet")
    assert load_corpus(tmp_path / "boxes.parquet").findings.missing_photos == (absent[0],)
    assert server.requests == []


def test_a_turned_heic_is_upright_and_a_folder_of_them_is_labelled(paml, ground, tmp_path):
    phone = heic(tmp_path / "phone.HEIC", orientation=6)
    assert photo_size(phone) == PHOTO.size and load_photo(phone).tobytes() == PHOTO.tobytes()
    out = tmp_path / "labels.jsonl"
    assert paml("label", tmp_path, "a dog", "--best", "--model", ground.name, "--out", out)[0] == 0
    [row], [expected] = load_corpus(out).rows, ground(PHOTO, ["a dog"])
    assert row["box"] == pytest.approx(expected["box"], abs=0.1)


def test_heic_without_its_extra_names_the_install_command(paml, tmp_path, monkeypatch):
    phone = heic(tmp_path / "phone.jpg")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    status, _, err = paml("ground", phone, "a dog")
    assert status == 1 and err.endswith('pip install ".[heic]"\n') and err.count("\n") == 1
    assert "pillow_heif" not in get_imports(ROOT / "processing" / "photos.py")


def test_onnx_loads_each_reader_only_for_a_photo_that_needs_it(path, server):
    script = """
import sys
sys.modules.update(torch=None, transformers=None)
from paml.cli import main
model, *photos = sys.argv[1:]
for photo in photos:
    assert main(["ground", photo, "a square", "--model", model]) == 0
    print("pillow_heif" in sys.modules, "paml.processing.photo_download" in sys.modules)
"""
    photos = path, heic(path.with_name("phone.heic")), f"{server.url}/a.png"
    lines = run_python("-c", script, ROOT / "tests/stored/onnx-2", *photos).stdout.splitlines()
    assert lines[1::2] == ["False False", "True False", "True True"]
    assert len(set(lines[::2])) == 1
