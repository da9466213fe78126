"""``torch.export`` archives: imported by IREE's FX importer, and defined by PyTorch."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from iree.compiler import ir
from iree.compiler.extras.fx_importer import FxImporter
from torch._decomp import get_decompositions
from torch.utils import _pytree as pytree

from dispatch_ir.sample import Array
from dispatch_ir.storage import element_of
from tuner.errors import InputError
from tuner.frontend.importers.formats import Model, SingleOp, disturbed, restored
from tuner.frontend.inputs import Input, Parameter, bind_inputs, varying_axes
from tuner.frontend.modules import bytecode_of

_WHOLE = ("upsample", "adaptive_avg_pool", "convolution")
"""Ops with these in their names keep their form, which IREE imports better than their pieces."""
_IN_PIECES = (
    "_native_batch_norm_legit_no_training",
    "_native_batch_norm_legit",
    "native_group_norm",
    "native_layer_norm",
)
"""Core ops whose pieces IREE imports better."""


def convert(model: Model) -> bytes:
    """Imports a model as ``@main``, whose arguments and results are its flattened ones."""
    return _to_bytecode(_read(model), model.path)


def outputs(model: Model, values: Sequence[Array], seeds: Sequence[int]) -> list[list[Array]]:
    """See ``Format``."""
    program, runs = _read(model), []
    module, given = program.module(), _feed(program, model, values)
    weights = {each: _array(each).copy() for each in module.parameters()}
    for seed in seeds:
        random = np.random.default_rng(seed)
        for parameter, array in weights.items():
            parameter.data = _tensor(disturbed(array, random) if seed else array)
        noisy = (_tensor(disturbed(array, random) if seed else array) for array in given)
        with _running(model.path):
            runs.append(list(map(_array, module(*noisy))))
    return runs


def single_ops(model: Model, values: Sequence[Array], folder: Path) -> list[SingleOp]:
    """See ``Format``."""
    program, distinct = _read(model), dict[object, SingleOp]()
    interpreter = torch.fx.Interpreter(program.module(), garbage_collect_values=False)
    with _running(model.path):
        interpreter.run(*map(_tensor, _feed(program, model, values)))
    for node, result in interpreter.env.items():
        if node.op != "call_function" or not isinstance(result, torch.Tensor):
            continue
        leaves, layout = pytree.tree_flatten(interpreter.fetch_args_kwargs_from_env(node))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        key = repr((node.target, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        if key not in distinct:
            file = folder / f"{len(distinct)}.mlirbc"
            with contextlib.suppress(InputError):
                alone = _exported(_applying(node.target, leaves, layout), tensors, model.path)
                file.write_bytes(_to_bytecode(alone, model.path))
            inputs, results = tuple(map(_array, tensors)), ((_array(result),),)
            distinct[key] = SingleOp(
                str(node.target), file if file.exists() else None, inputs, results
            )
    return list(distinct.values())


def _applying(function: Callable[..., Any], leaves: list[Any], layout: Any) -> Callable[..., Any]:
    """Gives a function of the tensors among some flattened arguments, with flattened results."""

    def call(*tensors: Any) -> Any:
        rest = iter(tensors)
        filled = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        positional, named = pytree.tree_unflatten(filled, layout)
        return tuple(
            leaf for leaf in pytree.tree_leaves(function(*positional, **named)) if leaf is not None
        )

    return call


def _read(model: Model) -> Any:
    """Gives a program of flat arguments, at the sizes of its inputs."""
    try:
        saved = torch.export.load(model.path)
    except Exception:  # It has no class for its errors.
        raise InputError(
            f"{model.path} is truncated, or is not from torch.export.save of a PyTorch up to "
            f"{torch.__version__}: export it again"
        ) from None
    declared = _arguments(saved)
    fakes = [each for each in declared if isinstance(each, torch.Tensor)]
    varying = varying_axes(_parameters(fakes, model), model.calls)
    examples, dynamic = [], []
    for position, (fake, given) in enumerate(zip(fakes, _inputs(fakes, model), strict=True)):
        sizes = {axis: each for (at, axis), each in varying.items() if at == position}
        # PyTorch takes an example of 0 or 1 for a static size.
        shape = [max(2, *sizes[axis]) if axis in sizes else n for axis, n in enumerate(given.shape)]
        examples.append(torch.ones(shape, dtype=fake.dtype))
        dynamic.append(dict.fromkeys(sizes, torch.export.Dim.DYNAMIC))
    module = saved.module()
    return _exported(
        _applying(module, declared, saved.call_spec.in_spec),
        examples,
        model.path,
        module,
        dynamic if varying else None,
    )


def _arguments(program: Any) -> list[Any]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    specs = (
        spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"
    )
    return [getattr(arg, "value", values.get(arg.name)) for arg in specs]


def _inputs(fakes: Sequence[Any], model: Model) -> Sequence[Input]:
    return bind_inputs(_parameters(fakes, model), model.inputs or (), "main")


def _parameters(fakes: Sequence[Any], model: Model) -> list[Parameter]:
    """With no ``--input`` at all, dynamic sizes are those that the model was exported with."""
    return [
        Parameter(
            tuple(
                n if isinstance(n, int) else None if model.inputs else n.node.hint or 2
                for n in fake.shape
            ),
            element_of(_dtype(fake)),
            is_tensor=True,
        )
        for fake in fakes
    ]


def _feed(program: Any, model: Model, values: Sequence[Array]) -> list[Array]:
    fakes = _arguments(program)
    given = zip(_inputs(fakes, model), values, fakes, strict=True)
    return [restored(each, value).astype(_dtype(fake)) for each, value, fake in given]


def _exported(
    function: Callable[..., Any],
    examples: Sequence[Any],
    path: Path,
    weights: Any = None,
    dynamic: Sequence[Any] | None = None,
) -> Any:
    holder = type("Flat", (torch.nn.Module,), {"forward": lambda _, *flat: function(*flat)})()
    holder.weights = weights
    table = torch.export.default_decompositions()
    pieces = {op: rule for op, rule in table.items() if not any(w in str(op) for w in _WHOLE)}
    pieces |= get_decompositions([getattr(torch.ops.aten, name) for name in _IN_PIECES])
    try:
        shapes = (tuple(dynamic),) if dynamic else None
        return torch.export.export(
            holder, tuple(examples), dynamic_shapes=shapes
        ).run_decompositions(pieces)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} cannot be exported at the sizes of --input: {cause}") from None


def _to_bytecode(program: Any, path: Path) -> bytes:
    importer = FxImporter(context=ir.Context())
    try:
        importer.import_frozen_program(program)
        importer.module.operation.verify()
    except Exception as error:
        raise InputError(f"cannot import {path}: {' '.join(str(error).split())}") from None
    return bytecode_of(importer.module)


@contextlib.contextmanager
def _running(path: Path) -> Any:
    try:
        with torch.no_grad():
            yield
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"{path} cannot be checked, as PyTorch does not run it: if it needs particular values, "
            f"give them as --input @FILE.npy ({' '.join(str(error).split())})"
        ) from None


def _dtype(tensor: Any) -> np.dtype[Any]:
    name = str(tensor.dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def _array(tensor: Any) -> Array:
    data = tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
    return np.asarray(data.view(_dtype(tensor)).reshape(tensor.shape))


def _tensor(array: Array) -> Any:
    data = torch.from_numpy(np.array(array).reshape(-1).view(np.uint8))
    return data.view(getattr(torch, array.dtype.name)).reshape(array.shape)
