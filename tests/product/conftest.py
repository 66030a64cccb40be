import pytest

from paml.grounding.torch_backend import TorchBackend
from paml.hub.export import export_hf


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """`small`, as `paml export` writes it."""
    folder = tmp_path_factory.mktemp("export") / "paml-small"
    export_hf("small", folder)
    return folder


@pytest.fixture(scope="session")
def exported_base(tmp_path_factory):
    export_hf(None, folder := tmp_path_factory.mktemp("export") / "paml-base")
    return folder


@pytest.fixture
def encoded(monkeypatch):
    """Grows by one for each photo that the model is given."""
    photos, encode = [], TorchBackend.encode
    monkeypatch.setattr(TorchBackend, "encode", lambda s, own: photos.extend(own) or encode(s, own))
    return photos
