import gc
import os
from collections import Counter
from pathlib import Path

import pytest

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in two processes

ROOT = Path(__file__).resolve().parent.parent


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files of few tests are the slow ones, and go first so that both processes end together."""
    counts = Counter(item.path for item in items)
    items.sort(key=lambda item: (counts[item.path], item.path))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch and transformers


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["PAML_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real corpora in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A saved tiny model. Copy it before changing it."""
    from paml.core.models import save_model
    from support import tiny_model, tiny_processor

    folder = tmp_path_factory.mktemp("tiny")
    save_model(tiny_model(), tiny_processor(), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_backbones(tmp_path_factory):
    """The settings that make the `base` preset tiny."""
    from support import write_tiny_backbones

    return write_tiny_backbones(tmp_path_factory.mktemp("backbones"))


@pytest.fixture(scope="session")
def tiny_base_folder(tiny_backbones, tmp_path_factory):
    from paml.core.models import save_model
    from support import tiny_base

    folder = tmp_path_factory.mktemp("tiny-base")
    save_model(*tiny_base(tiny_backbones), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_captioner_folder(tmp_path_factory):
    from paml.core.models import save_model
    from support import tiny_captioner

    folder = tmp_path_factory.mktemp("tiny-captioner")
    save_model(*tiny_captioner(), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_sam_folder(tmp_path_factory):
    from support import tiny_sam

    tiny_sam().save_pretrained(folder := tmp_path_factory.mktemp("tiny-sam"))
    return folder


@pytest.fixture
def paml(capsys):
    """Run the command line in this process. Returns (exit status, stdout, stderr)."""
    from paml.cli import main

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
