"""Runs a TFLite model, and each of its ops, on LiteRT."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from dispatch_ir.sample import Array
from importers.disturbance import disturbed
from importers.errors import ModelError
from importers.formats import Calls, Model, Runs, SingleOp, not_run
from importers.tflite.reading import dtype_of, interpret, op_name, pack, read, to_bytecode

_NUDGED_SHARE = 0.02
_PRODUCTS = ("FULLY_CONNECTED", "CONV", "MATMUL", "LSTM", "RNN", "SVDF")


def outputs(model: Model, calls: Calls) -> Runs:
    """See ``Format``."""
    runs = []
    for values, seed in calls:
        flat, random = _in_floats(_sized(model, values)), np.random.default_rng(seed)
        graph = flat.subgraphs[0]
        steps = (_level(flat, index, "QUANTIZE") for index in graph.inputs)
        noisy = [
            _nudged(x, step, random) if seed else x for x, step in zip(values, steps, strict=True)
        ]
        found = _run(flat, noisy, graph.outputs, model.path)
        runs.append([found[index] for index in graph.outputs])
    return Runs(runs, [_level(flat, index, "DEQUANTIZE") for index in graph.outputs])


def peer(model: Model, values: Sequence[Array], threads: int) -> Callable[[], object]:
    """See ``Format``."""
    flat = _sized(model, values)
    graph = flat.subgraphs[0]
    given = {
        index: x.astype(dtype_of(graph.tensors[index]))
        for index, x in zip(graph.inputs, values, strict=True)
    }

    def call() -> object:
        for index, value in given.items():
            runtime.set_tensor(index, value)
        runtime.invoke()
        return [runtime.get_tensor(index) for index in graph.outputs]

    try:
        runtime = Interpreter(model_content=pack(flat), num_threads=threads)
        runtime.allocate_tensors()
        call()
    except (RuntimeError, ValueError) as error:
        raise not_run(model.path, "LiteRT", error) from None
    return call


def single_ops(model: Model, values: Sequence[Array], folder: Path) -> list[SingleOp]:
    """See ``Format``."""
    flat = _in_floats(_sized(model, values))
    graph = flat.subgraphs[0]
    made = [index for op in graph.operators for index in op.outputs]
    known = {**dict(zip(graph.inputs, values, strict=True)), **_run(flat, values, made, model.path)}
    data = set(graph.inputs)
    distinct: dict[object, SingleOp] = {}
    alone = copy.copy(flat)
    alone.signatureDefs, alone.subgraphs = None, [copy.copy(graph), *flat.subgraphs[1:]]
    constant_ops: list[Any] = []
    for op in graph.operators:
        if not (fed := [index for index in dict.fromkeys(op.inputs) if index in data]):
            constant_ops.append(op)
            continue
        data.update(op.outputs)
        shapes = [graph.tensors[index].shape for index in (*op.inputs, *op.outputs)]
        key = repr((op.opcodeIndex, op.builtinOptions and vars(op.builtinOptions), shapes))
        if key not in distinct:
            part, file = alone.subgraphs[0], folder / f"{len(distinct)}.mlirbc"
            part.operators, part.inputs, part.outputs = [*constant_ops, op], fed, op.outputs
            with contextlib.suppress(ModelError):
                file.write_bytes(to_bytecode(alone, model.path))
            layer = (graph.tensors[op.outputs[0]].name or b"").decode(errors="replace")
            distinct[key] = SingleOp(
                f"{op_name(flat, op)} of layer '{layer}'",
                file if file.exists() else None,
                tuple(known[index] for index in fed),
                (tuple(known[index] for index in op.outputs),),
            )
    return list(distinct.values())


def _run(
    flat: Any, values: Sequence[Array], wanted: Sequence[int], path: Path
) -> Mapping[int, Array]:
    try:
        return interpret(flat, values, wanted)
    except RuntimeError as error:
        raise not_run(path, "LiteRT", error) from None


def _sized(model: Model, values: Sequence[Array]) -> Any:
    return read(replace(model, shapes=lambda _: [[value.shape for value in values]]))


def _in_floats(flat: Any) -> Any:
    """Widens the 8-bit weights of products with floats, as the import does.

    LiteRT would round the floats instead, which the model allows and does not ask for.
    """
    for graph in flat.subgraphs:
        products = (
            op
            for op in graph.operators or ()
            if any(word in op_name(flat, op) for word in _PRODUCTS)
        )
        for op in (
            op for op in products if graph.tensors[op.outputs[0]].type == schema.TensorType.FLOAT32
        ):
            for tensor in (graph.tensors[index] for index in op.inputs if index >= 0):
                if (
                    tensor.type == schema.TensorType.INT8
                    and flat.buffers[tensor.buffer].data is not None
                ):
                    _widen(flat, tensor)
    return flat


def _widen(flat: Any, tensor: Any) -> None:
    grid, levels = (
        tensor.quantization,
        np.asarray(flat.buffers[tensor.buffer].data, np.uint8).view(np.int8),
    )
    along = [-1 if axis == grid.quantizedDimension else 1 for axis in range(len(tensor.shape))]
    zeros = np.reshape([0] if grid.zeroPoint is None else grid.zeroPoint, along)
    real = (levels.reshape(tensor.shape) - zeros) * np.reshape(grid.scale, along)
    flat.buffers.append(schema.BufferT(real.astype(np.float32).reshape(-1).view(np.uint8)))
    tensor.type, tensor.buffer, tensor.quantization = (
        schema.TensorType.FLOAT32,
        len(flat.buffers) - 1,
        None,
    )


def _level(flat: Any, index: int, name: str) -> float:
    """Gives the scale of the integers that an op of some name turns floats into, or from."""
    graph = flat.subgraphs[0]
    ends = ((*op.inputs, *op.outputs) for op in graph.operators or () if op_name(flat, op) == name)
    grids = (
        graph.tensors[other].quantization
        for pair in ends
        if index in pair
        for other in pair
        if other != index
    )
    scales = [
        float(grid.scale[0])
        for grid in grids
        if grid and grid.scale is not None and len(grid.scale) == 1
    ]
    return scales[0] if scales and graph.tensors[index].type == schema.TensorType.FLOAT32 else 0.0


def _nudged(value: Array, step: float, random: np.random.Generator) -> Array:
    """Quantized data has its last digit too, and so has a float that is quantized by ``step``."""
    if not step and (value.dtype.itemsize > 1 or value.dtype == bool):
        return disturbed(value, random)
    is_moved = random.random(value.shape) < _NUDGED_SHARE
    return np.asarray(value + step * is_moved if step else value ^ is_moved, value.dtype)
