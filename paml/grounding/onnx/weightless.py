"""Graphs whose weights are left in the safetensors files that they came from. This needs no torch.

Tracing a model takes minutes, and putting its weights back takes seconds.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from safetensors import safe_open
from safetensors.numpy import load_file

LEAST_SIZE = 256  # a smaller tensor stays in the graph
FILE, TENSOR, IS_TRANSPOSED = "file", "tensor", "is_transposed"


def take_out_weights(graph: onnx.GraphProto, files: Mapping[str, Path]) -> None:
    """Note where each weight is found, in place of its values. files: by a name for the notes."""
    by_size = defaultdict(list)
    for file, path in files.items():
        for name, tensor in load_file(path).items():
            by_size[tensor.size].append((file, name, tensor))
    for weight in graph.initializer:
        if (values := numpy_helper.to_array(weight)).size < LEAST_SIZE:
            continue
        places = (
            {FILE: file, TENSOR: name, IS_TRANSPOSED: "1" * (own is not tensor)}
            for file, name, tensor in by_size[values.size]
            for own in (tensor, tensor.T)
            if np.array_equal(own.flat[:8], values.flat[:8])
            and np.array_equal(own.reshape(values.shape), values)
        )
        for key, value in next(places, {}).items():
            weight.ClearField("raw_data")
            weight.metadata_props.add(key=key, value=value)


def put_in_weights(
    graph: onnx.GraphProto, files: Mapping[str, Path], factors: Mapping[str, np.ndarray]
) -> None:
    """factors: by which to multiply some of the files' tensors, by name."""
    for weight in graph.initializer:
        if TENSOR in (place := {each.key: each.value for each in weight.metadata_props}):
            with safe_open(files[place[FILE]], "np") as file:
                values = file.get_tensor(name := place[TENSOR])
            values = values * factors[name] if name in factors else values
            values = values.T if place[IS_TRANSPOSED] else values
            dtype = onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)
            weight.raw_data = np.ascontiguousarray(values, dtype).tobytes()
            del weight.metadata_props[:]
