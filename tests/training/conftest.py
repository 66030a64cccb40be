import pytest

from support import write_squares


@pytest.fixture(scope="session")
def boxes_file(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"), range(25))


@pytest.fixture
def train(capsys, tiny_folder, boxes_file, tmp_path):
    """Fine-tune the tiny model in this process. Returns (exit status, stdout, stderr)."""
    from accelerate.state import AcceleratorState, GradientState

    from train_accelerate import main

    def run(*flags, output="run", data=boxes_file, init=tiny_folder):
        arguments = ["--data", data, "--output", tmp_path / output, "--init", init, *flags]
        try:
            return main(list(map(str, arguments))), *capsys.readouterr()
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
            GradientState._reset_state()

    return run
