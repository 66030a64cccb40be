"""Round a graph's large matrices to int8. Activations are rounded as they come."""

import json
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LARGE = 768 * 128  # smaller matrices cost little, and stay in fp32
ROUNDING = "rounding"
ALL = slice(None)


def note_rounding(model: onnx.ModelProto, rounded: slice, by_row: bool) -> None:
    """Keep `quantize`'s arguments with the graph."""
    note = json.dumps([rounded.start, rounded.stop, by_row])
    model.metadata_props.add(key=ROUNDING, value=note)


def quantize_as_noted(model: onnx.ModelProto) -> None:
    [note] = (each.value for each in model.metadata_props if each.key == ROUNDING)
    start, stop, by_row = json.loads(note)
    quantize(model.graph, slice(start, stop), by_row)


def round_columns(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values and each column's scale.

    AVX2 adds two neighbouring rows' products in 16 bits, so such a pair must not sum past 127.
    """
    pairs = weight[:-1:2] + weight[1::2]
    scales = np.maximum(np.abs(weight).max(0), np.abs(pairs).max(0)).clip(1e-12) / 127
    return np.rint(weight / scales).astype(np.int8), scales


def quantize(graph: onnx.GraphProto, rounded: slice = ALL, by_row: bool = False) -> None:
    """Change `graph` in place.

    rounded: which of its large products to round, in the order in which they run.
    by_row: give each token's activations a scale of their own, and not one for the whole input.
    """
    large = {w.name: w for w in graph.initializer if len(w.dims) == 2 and np.prod(w.dims) >= LARGE}
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in large]
    chosen = {node.output[0] for node in products[rounded]}
    writer = _Writer(by_row)
    for node in graph.node:
        if node.output[0] in chosen:
            result = writer.product(node.input[0], large[node.input[1]])
        elif node.op_type == "Gather" and node.input[0] in large and _axis(node) == 0:
            result = writer.rows(large[node.input[0]], node.input[1])
        else:
            writer.nodes.append(node)
            continue
        writer.nodes.append(helper.make_node("Identity", [result], node.output))
    used = {name for node in writer.nodes for name in node.input}
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name in large.keys() - used:
            del graph.initializer[place]
    graph.initializer.extend(writer.constants)
    count = len(graph.node)
    graph.node.extend(writer.nodes)
    del graph.node[:count]


class _Writer:
    """Standard operators, which ONNX Runtime fuses. A method returns the name of its result."""

    def __init__(self, by_row: bool) -> None:
        self.by_row = by_row
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.round = cache(self._round_rows if by_row else self._round_whole)
        self.to_float = partial(self.node, "Cast", to=TensorProto.FLOAT)

    def product(self, activations: str, weight: TensorProto) -> str:
        values, scales = round_columns(numpy_helper.to_array(weight))
        rounded, step, zero = self.round(activations)
        if not self.by_row:
            sums = self.to_float(self.node("MatMulInteger", rounded, values, zero))
            return self.node("Mul", sums, self.node("Mul", step, scales))
        sums = self.node("Mul", self.to_float(self.node("MatMulInteger", rounded, values)), step)
        offsets = self.node("Mul", zero, values.sum(0, dtype=np.float32))
        return self.node("Mul", self.node("Add", sums, offsets), scales)

    def rows(self, table: TensorProto, indices: str) -> str:
        weight = numpy_helper.to_array(table)
        scales = np.abs(weight).max(1, keepdims=True).clip(1e-12) / 127
        values = self.node("Gather", np.rint(weight / scales).astype(np.int8), indices)
        return self.node("Mul", self.to_float(values), self.node("Gather", scales, indices))

    def _round_whole(self, activations: str) -> tuple[str, ...]:
        """Return the whole numbers, their step, and the one that stands for zero."""
        names = [f"{activations}_{part}" for part in ("rounded", "step", "zero")]
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [activations], names))
        return tuple(names)

    def _round_rows(self, activations: str) -> tuple[str, ...]:
        """Return the whole numbers, each row's step, and what 0 stands for in it."""
        least = self.node("ReduceMin", activations, np.array([-1]))
        raised = self.node("Sub", activations, least)
        step = self.node("Div", self.node("ReduceMax", raised, np.array([-1])), np.float32(255))
        step = self.node("Add", step, np.float32(1e-12))
        steps = self.node("Div", raised, step)
        return self.node("QuantizeLinear", steps, np.float32(1), np.uint8(0)), step, least

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        result = f"int8_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def constant(self, value: Any) -> str:
        name = f"int8_constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _axis(node: onnx.NodeProto) -> int:
    return next((each.i for each in node.attribute if each.name == "axis"), 0)
