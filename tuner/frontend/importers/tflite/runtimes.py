"""Runs a TFLite model, and each of its ops, on LiteRT."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dispatch_ir.sample import Array
from tuner.errors import InputError
from tuner.frontend.importers.formats import Model, SingleOp, disturbed
from tuner.frontend.importers.tflite.reading import interpret, op_name, read, to_bytecode

_NUDGED_SHARE = 0.02


def outputs(model: Model, values: Sequence[Array], seeds: Sequence[int]) -> list[list[Array]]:
    """See ``Format``."""
    flat, runs = read(model), []
    results = flat.subgraphs[0].outputs
    for seed in seeds:
        random = np.random.default_rng(seed)
        noisy = [_nudged(value, random) if seed else value for value in values]
        found = _run(flat, noisy, results, model.path)
        runs.append([found[index] for index in results])
    return runs


def single_ops(model: Model, values: Sequence[Array], folder: Path) -> list[SingleOp]:
    """See ``Format``."""
    flat = read(model)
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
            with contextlib.suppress(InputError):
                file.write_bytes(to_bytecode(alone, model.path))
            distinct[key] = SingleOp(
                op_name(flat, op),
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
        raise InputError(
            f"{path} cannot be checked, as LiteRT does not run it: if it needs particular values, "
            f"give them as --input @FILE.npy ({error})"
        ) from None


def _nudged(value: Array, random: np.random.Generator) -> Array:
    """Quantized data has its last digit too."""
    if value.dtype.itemsize > 1 or value.dtype == bool:
        return disturbed(value, random)
    return np.asarray(value ^ (random.random(value.shape) < _NUDGED_SHARE), value.dtype)
