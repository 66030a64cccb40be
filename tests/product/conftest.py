import pytest

from paml.export import export_hf


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The shipped model, as `paml export` writes it."""
    folder = tmp_path_factory.mktemp("export") / "paml-small"
    export_hf(None, folder)
    return folder
