"""``torch.export`` archives: imported through PyTorch's ONNX exporter, and defined by PyTorch."""

import contextlib
import json
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils import _pytree as pytree

from dispatch_ir.sample import Array
from importers.disturbance import disturbed
from importers.errors import ModelError
from importers.formats import Calls, Model, Port, Runs, SingleOp, not_run
from importers.onnx.conversion import to_bytecode
from importers.onnx.files import tidied

_USER_INPUT, _USER_OUTPUT, _BUFFER, _INPUT = (
    "USER_INPUT",
    "USER_OUTPUT",
    "BUFFER_MUTATION",
    "USER_INPUT_MUTATION",
)


def convert(model: Model) -> bytes:
    """Flattens arguments and results. Inputs that it writes to are returned after its results.

    Buffers that it writes to are the module's state.
    """
    saved = _load(model.path)
    exported, state = _to_onnx(saved, model.path), list[Array]()
    if any(
        each.kind.name in (_BUFFER, _INPUT)
        for each in exported.exported_program.graph_signature.output_specs
    ):
        flat, buffers = _without_writes(saved.run_decompositions({}))
        exported, state = _to_onnx(flat, model.path), list(map(_array, buffers))
    source, fakes = tidied(exported.model, model.path), _tensor_arguments(saved)
    for value, name in zip(source.graph.inputs, fakes, strict=False):
        value.name = name
    for value, name in zip(source.graph.outputs, _result_names(saved), strict=False):
        value.name = name
    examples = [
        tuple(n if isinstance(n, int) else n.node.hint or 2 for n in x.shape)
        for x in fakes.values()
    ]

    def shapes(ports: Sequence[Port]) -> Sequence[Sequence[tuple[int, ...]]]:
        saved_with = [
            replace(port, example=each) for port, each in zip(ports, examples, strict=True)
        ]
        return model.shapes(saved_with) if model.shapes else [examples]

    return to_bytecode(source, replace(model, shapes=shapes), state)


def outputs(model: Model, calls: Calls) -> Runs:
    """See ``Format``."""
    saved, runs = _load(model.path), []
    module, written = saved.module(), _written_inputs(saved)
    is_disturbed = any(seed for _, seed in calls)
    weights = {each: _array(each).copy() for each in module.parameters() if is_disturbed}
    buffers = {each: each.clone() for each in module.buffers()}
    for values, seed in calls:
        random = np.random.default_rng(seed)
        for parameter, array in weights.items():
            parameter.data = _tensor(disturbed(array, random) if seed else array)
        given = _feed(saved, [disturbed(each, random) if seed else each for each in values])
        with _running(model.path):
            for buffer, first in buffers.items():
                buffer.copy_(first)
            results = _applying(module, saved)(*given.values())
        runs.append(list(map(_array, (*results, *(given[name] for name in written)))))
    return Runs(runs)


def peer(model: Model, values: Sequence[Array], threads: int) -> Callable[[], object]:
    """See ``Format``."""
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    saved = _load(model.path)
    return partial(_applying(saved.module(), saved), *_feed(saved, values).values())


def single_ops(model: Model, values: Sequence[Array], folder: Path) -> list[SingleOp]:
    """See ``Format``."""
    saved, distinct = _load(model.path).run_decompositions({}), dict[object, SingleOp]()
    interpreter = torch.fx.Interpreter(saved.graph_module, garbage_collect_values=False)
    with _running(model.path):
        interpreter.run(*_operands(saved, _feed(saved, values)))
    for node, result in interpreter.env.items():
        if node.op != "call_function" or not isinstance(result, torch.Tensor):
            continue
        leaves, layout = pytree.tree_flatten(interpreter.fetch_args_kwargs_from_env(node))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        key = repr((node.target, [getattr(leaf, "ndim", leaf) for leaf in leaves]))
        if key not in distinct and tensors:
            file = folder / f"{len(distinct)}.mlirbc"
            with contextlib.suppress(Exception):  # PyTorch has no class for its errors.
                alone = torch.export.export(
                    _module(_filling(node.target, leaves, layout)), tuple(tensors)
                )
                file.write_bytes(to_bytecode(_to_onnx(alone, model.path).model, Model(model.path)))
            inputs, results = tuple(map(_array, tensors)), ((_array(result),),)
            name = f"{node.target} of layer '{node.name}'"
            distinct[key] = SingleOp(name, file if file.exists() else None, inputs, results)
    return list(distinct.values())


@dataclass
class _Container:
    """Stands for a class of arguments or results that only the model's own library has."""

    children: Sequence[Any]
    context: Any


def _load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            programs = [
                n
                for n in archive.namelist()
                if n.endswith(".json") and Path(n).parent.name == "models"
            ]
            graphs = [json.loads(archive.read(name)).get("graph_module", {}) for name in programs]
    except (zipfile.BadZipFile, ValueError):
        graphs = []
    if not graphs:
        raise ModelError(f"{path} is truncated, or is not from torch.export.save: export it again")
    for call in (
        call for graph in graphs for call in graph.get("module_call_graph", ()) if call["signature"]
    ):
        for side in ("in_spec", "out_spec"):
            _register(json.loads(call["signature"][side])[1])
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.export.load(path)
    except Exception as error:  # It has no class for its errors.
        raise ModelError(
            f"PyTorch {torch.__version__} cannot load {path}: {_cause(error)}"
        ) from None


def _register(spec: dict[str, Any]) -> None:
    if (name := spec["type"]) and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        kind = type(name.rpartition(".")[2], (_Container,), {})
        pytree.register_pytree_node(
            kind,
            lambda each: (each.children, each.context),
            lambda children, context: kind(list(children), context),
            serialized_type_name=name,
            flatten_with_keys_fn=lambda each: (
                [(pytree.SequenceKey(at), child) for at, child in enumerate(each.children)],
                each.context,
            ),
        )
    for child in spec["children_spec"]:
        _register(child)


def _to_onnx(program: Any, path: Path) -> Any:
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default  # The exporter changes its operand's strides.
    program.graph_module.recompile()
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(program, optimize=False, verbose=False)
    except Exception as error:
        raise ModelError(
            f"PyTorch cannot turn {path} into ONNX, by which it is imported: {_cause(error)}"
        ) from None


def _cause(error: BaseException) -> str:
    return _cause(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0]


def _arguments(program: Any) -> dict[str, Any]:
    """Gives each flattened argument: a fake tensor, or the constant that it was exported with."""
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    specs = (
        spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == _USER_INPUT
    )
    return {arg.name: getattr(arg, "value", values.get(arg.name)) for arg in specs}


def _tensor_arguments(program: Any) -> dict[str, Any]:
    return {
        name: each for name, each in _arguments(program).items() if isinstance(each, torch.Tensor)
    }


def _written_inputs(program: Any) -> list[str]:
    if not any(
        getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        for node in program.graph.nodes
    ):
        return []
    specs = program.run_decompositions({}).graph_signature.output_specs
    return [spec.target for spec in specs if spec.kind.name == _INPUT]


def _result_names(program: Any) -> list[str]:
    """Gives the keys of a flat dictionary or class of results."""
    spec = program.call_spec.out_spec
    keys = spec.context if isinstance(spec.context, list) else []
    return (
        keys if len(keys) == spec.num_leaves and all(isinstance(key, str) for key in keys) else []
    )


def _feed(program: Any, values: Sequence[Array]) -> dict[str, Any]:
    fakes = _tensor_arguments(program).items()
    return {
        name: _tensor(np.asarray(value, _dtype(fake)))
        for (name, fake), value in zip(fakes, values, strict=True)
    }


def _applying(module: Any, program: Any) -> Callable[..., Any]:
    return _filling(module, list(_arguments(program).values()), program.call_spec.in_spec)


def _filling(function: Callable[..., Any], leaves: list[Any], layout: Any) -> Callable[..., Any]:
    """Gives a function of the tensors among some flattened arguments, with flattened results."""

    def call(*tensors: Any) -> Any:
        rest = iter(tensors)
        filled = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        positional, named = pytree.tree_unflatten(filled, layout)
        results = pytree.tree_leaves(function(*positional, **named))
        return tuple(leaf for leaf in results if leaf is not None)

    return call


def _operands(program: Any, given: dict[str, Any]) -> list[Any]:
    """Gives what a program's graph takes. ``given`` has arguments, and may have buffers."""
    known = {**program.state_dict, **program.constants, **_arguments(program), **given}
    return [known[spec.target or spec.arg.name] for spec in program.graph_signature.input_specs]


def _without_writes(program: Any) -> tuple[Any, list[Any]]:
    """Has a functional program take and return the buffers that it changes. Also gives those."""
    kinds = [spec.kind.name for spec in program.graph_signature.output_specs]
    targets = [
        spec.target for spec in program.graph_signature.output_specs if spec.kind.name == _BUFFER
    ]
    fakes, buffers = (
        _tensor_arguments(program),
        [{**program.state_dict, **program.constants}[t] for t in targets],
    )

    def call(*tensors: Any) -> Any:
        results = program.graph_module(
            *_operands(program, dict(zip([*fakes, *targets], tensors, strict=True)))
        )
        ordered = (
            x
            for wanted in (_USER_OUTPUT, _INPUT, _BUFFER)
            for kind, x in zip(kinds, results, strict=True)
            if kind == wanted
        )
        return tuple(x for x in ordered if x is not None)

    examples, dynamic = [], []
    for x in (*fakes.values(), *buffers):
        examples.append(
            torch.ones(
                [n if isinstance(n, int) else n.node.hint or 2 for n in x.shape], dtype=x.dtype
            )
        )
        dynamic.append(
            {
                axis: torch.export.Dim.DYNAMIC
                for axis, n in enumerate(x.shape)
                if not isinstance(n, int)
            }
        )
    return torch.export.export(
        _module(call), tuple(examples), dynamic_shapes=(tuple(dynamic),)
    ), buffers


def _module(function: Callable[..., Any]) -> Any:
    return type("Flat", (torch.nn.Module,), {"forward": lambda _, *flat: function(*flat)})().eval()


@contextlib.contextmanager
def _running(path: Path) -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except (RuntimeError, IndexError, AssertionError) as error:
        raise not_run(path, "PyTorch", error) from None


def _dtype(tensor: Any) -> np.dtype[Any]:
    name = str(tensor.dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def _array(tensor: Any) -> Array:
    tensor = torch.as_tensor(tensor)
    data = tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
    return np.asarray(data.view(_dtype(tensor)).reshape(tensor.shape))


def _tensor(array: Array) -> Any:
    data = torch.from_numpy(np.array(array).reshape(-1).view(np.uint8))
    return data.view(getattr(torch, array.dtype.name)).reshape(array.shape)
