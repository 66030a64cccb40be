"""`python -m paml.weights.graphs` traces base for base-int8. For maintainers.

Run it after any change to what base computes. `python -m paml.weights` runs it too.
"""

import json
import lzma
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.numpy import save_file

from ..core.downloads import BASE, BASE_GRAPHS
from ..core.errors import run_command
from ..core.files import atomic_folder, write_json
from ..grounding.loading import load_model
from ..grounding.onnx.built_in import FACTORS_FILE, build, weight_files
from ..grounding.onnx.export import check_export, sample_answers, settings_for, smooth_on_example
from ..grounding.onnx.format import TOKENIZER_FILE
from ..grounding.onnx.graphs import trace_graphs
from ..grounding.onnx.weightless import take_out_weights
from ..grounding.torch_backend import TorchBackend


def ship_graphs() -> None:
    model, processor = load_model(BASE)
    settings = settings_for(model, processor, "int8")
    expected = sample_answers(TorchBackend(model, processor))
    with atomic_folder(BASE_GRAPHS, old_files="discard") as staged, TemporaryDirectory() as built:
        settings.write(staged)
        tokenizer = json.loads(processor.tokenizer.backend_tokenizer.to_str())
        tokenizer["model"] |= {"vocab": {}, "merges": []}
        write_json(staged / TOKENIZER_FILE, tokenizer)
        for name, graph in trace_graphs(model, processor, settings):
            take_out_weights(graph.graph, weight_files())
            (staged / f"{name}.xz").write_bytes(lzma.compress(graph.SerializeToString()))
        factors = smooth_on_example(model, processor)
        save_file({name: each.numpy() for name, each in factors.items()}, staged / FACTORS_FILE)
        build(Path(built), staged)
        check_export(Path(built), expected, BASE_GRAPHS)


if __name__ == "__main__":
    sys.exit(run_command(ship_graphs))
