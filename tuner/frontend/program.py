"""Reading a user's file into a program."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from iree.compiler import ir

from dispatch_ir.reference import NoReferenceError
from dispatch_ir.rules import LayerChoice
from dispatch_ir.storage import dtype_of
from executors.base import Build, Executor
from executors.bundle import Archive, Bundle
from executors.spill import Data, Spilled, spilled
from importers.formats import Model, format_of
from importers.signature import input_names
from tuner.errors import InputError, translating_model_errors
from tuner.frontend import limits
from tuner.frontend.archives import embed, missing_weights, open_archives
from tuner.frontend.binding import CallShapes, bind_inputs
from tuner.frontend.importing import imported
from tuner.frontend.inputs import UNUSED, Call, Parameter
from tuner.frontend.modules import CALLS, host_functions, parse, spilled_bytecode
from tuner.frontend.phases import TIMEOUT, advance, data_of, is_rejection, offloaded
from tuner.frontend.resources import inline_resources
from tuner.options.calls import CallOptions
from tuner.options.settings import ProgramOptions

_HEAD_BYTES = 4096
_BYTECODE_MAGIC = b"ML\xefR"
_LOCATED_ERROR = re.compile(r"^(?P<file>.*?):(?P<place>\d+:\d+): error: (?P<message>.*)$", re.M)
_CUSTOM_OP = re.compile(r'failed to legalize .*?operator_name = "(?P<name>[^"]+)"')

ASYNC_SUFFIX = "$async"
"""The suffix of the second entry point that a PyTorch function is given."""


@dataclass(frozen=True)
class Version:
    """A rewritten version of a program.

    Attributes:
        applied: The rules that changed something.
        failures: For each rule of which a replacement was taken back, the reason.
        original: A digest of the program that it was made from.
        choices: Those among the rules' alternatives.
    """

    name: str
    applied: tuple[str, ...]
    failures: Mapping[str, str]
    original: str
    choices: tuple[LayerChoice, ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    """A module, and the calls of its functions that are tuned for.

    Attributes:
        module: Bytecode at the ``input`` phase, from which every variant is compiled.
        seed: Seeds the data of the inputs that have none.
        source: What a user compiles.
        is_converted: Whether ``source`` differs from the file, which ``iree-compile`` cannot take.
        reading_seconds: The CPU time of compiling ``source`` to ``module``.
        model: How the file was imported, if it is a model.
        archives: Those of its weights, or ``None`` if it is to hold them all itself.
        keeps_state: Whether it has globals that a call may change.
        version: The rewritten version that its module holds beside the original, if any.
    """

    path: Path
    calls: tuple[Call, ...]
    module: Spilled = field(repr=False)
    seed: int
    source: Spilled = field(repr=False)
    is_converted: bool
    reading_seconds: float
    model: Model | None = None
    archives: tuple[Archive, ...] | None = None
    keeps_state: bool = False
    version: Version | None = None

    @property
    def functions(self) -> list[str]:
        return list(dict.fromkeys(call.function for call in self.calls))

    def bundle(self, module: Data) -> Bundle:
        """Gives a build of it what it needs to run."""
        return Bundle(module, self.archives or (), self.keeps_state)


def load_program(
    source: ProgramOptions,
    flags: Sequence[str],
    executor: Executor,
    timeout: float = TIMEOUT,
    *,
    calls: Sequence[CallOptions] = (),
) -> Program:
    """Reads a model, or MLIR in any dialect that ``iree-compile`` accepts.

    Args:
        flags: The target's flags and the user's own.
        calls: In place of the source's own. Without inputs, a program can be listed but not run.

    Raises:
        InputError: If the file, the function or the inputs are at fault.
    """
    path, calls, head = (
        source.path,
        calls or source.all_calls,
        limits.first_bytes(source.path, _HEAD_BYTES),
    )
    if path.suffix.lower() == ".py":
        raise InputError(f"{path} is a Halide generator, which has no dispatches: use `tuner tune`")
    model = _model(source, calls)
    archives = open_archives(source.parameters) if source.external_weights else None
    is_embedded = bool(source.parameters) and not source.external_weights
    if model:
        data, own = imported(model, source.external_weights, timeout)
        archives = own or None
    else:
        data = spilled(_read(path, head))
    if is_embedded:
        stored = [
            f"{each.scope}={each.path and each.path.absolute()}".lstrip("=")
            for each in open_archives(source.parameters)
        ]
        data = offloaded(embed, data, path, stored, timeout=timeout, least_bytes=0)
    build = advance(data, ("start", "input"), flags, executor, timeout).result()
    if is_rejection(build):
        hint = ", or give it one set of sizes" if model and calls[1:] else ""
        raise InputError(_explain(build, path) + hint)
    module = spilled(data_of(build, f"read {path}"))
    entries, keeps_state, inlined = offloaded(
        _entry_points, module, path, calls, archives, timeout=timeout
    )
    least = min(call.weight for call in calls)
    bound = tuple(
        Call(
            name,
            () if call.inputs is None else bind_inputs(takes, call.inputs, name),
            call.weight / least,
        )
        for call, (name, takes) in zip(calls, entries, strict=True)
    )
    return Program(
        path,
        bound,
        inlined or module,
        source.seed,
        inlined or data,
        bool(model or is_embedded or inlined) or head.startswith(codecs.BOM_UTF8),
        build.seconds,
        model,
        archives,
        keeps_state,
    )


def _model(source: ProgramOptions, calls: Sequence[CallOptions]) -> Model | None:
    """Also refuses the options that do not go with the program's format."""
    path, kind = source.path, format_of(source.path)
    if source.fixed_cache and (not kind or kind.name != "ONNX"):
        raise InputError("only an ONNX model's cache can be fixed: leave --fixed-cache out")
    if not kind:
        return None
    with translating_model_errors():
        kind.require_installed()
    if len({call.function or "main" for call in calls}) > 1:
        raise InputError(f"one function of {path} is imported: name the same in each --call")
    if source.parameters:
        raise InputError(f"{kind.name} models name their own weights: leave --parameters out")
    if source.external_weights and kind.name == "TFLite":
        raise InputError("a TFLite model keeps its weights in itself: leave --external-weights out")
    shapes = (
        None if calls[0].inputs is None else CallShapes(tuple(call.inputs or () for call in calls))
    )
    return Model(path, shapes, calls[0].function, source.fixed_cache)


def _entry_points(
    bytecode: Data, path: Path, calls: Sequence[CallOptions], archives: Sequence[Archive] | None
) -> tuple[list[tuple[str, list[Parameter]]], bool, Spilled | None]:
    """Gives each call's function and its parameters, any state, and the module if it changed."""
    module, is_run = parse(bytecode), calls[0].inputs is not None
    if limits.regions_are_too_deep(module):
        raise InputError(f"{path} nests regions deeper than the limit of {limits.MAX_REGIONS}")
    names = [choose_function(module, call.function, path) for call in calls]
    if is_run and (missing := missing_weights(module, archives)):
        raise InputError(
            f"{path} takes weights such as @{missing[0]} from a parameter archive: "
            "pass it as --parameters FILE.irpa, or as SCOPE=FILE.irpa if they name a scope"
        )
    entries = [(name, parameters_of(module, name) if is_run else []) for name in names]
    keeps_state = any("is_mutable" in op.attributes for op in module.body)
    return entries, keeps_state, spilled_bytecode(module) if inline_resources(module) else None


def _read(path: Path, head: bytes) -> bytes:
    if head.startswith(_BYTECODE_MAGIC):
        return path.read_bytes()
    if b"\0" in head or b"\0" in (source := path.read_bytes().removeprefix(codecs.BOM_UTF8)):
        raise InputError(f"{path} is neither MLIR bytecode nor MLIR text saved as UTF-8")
    if not source.strip():
        raise InputError(f"{path} is empty: it should hold an MLIR program")
    if limits.brackets_are_too_deep(source):
        raise InputError(f"{path} nests brackets deeper than the limit of {limits.MAX_BRACKETS}")
    return source


def _explain(build: Build, path: Path) -> str:
    """Gives the compiler's first error, under the user's name for the file."""
    if format_of(path) and (op := _CUSTOM_OP.search(build.diagnostics)):
        return f"{path} has an op that IREE does not support in this form: {op['name']}"
    error = _LOCATED_ERROR.search(build.diagnostics)
    if error is None or error["place"] == "0:0":
        return f"{path}: {error['message'] if error else build.reason}"
    origin = path if error["file"] == "<stdin>" else f"{path}, from {error['file']}"
    return f"{origin}:{error['place']}: {error['message']}"


def choose_function(module: ir.Module, wanted: str | None, path: Path) -> str:
    """Gives the name of the public function that the user means."""
    names = [
        name
        for name, op in host_functions(module).items()
        if _is_public(op) and not name.endswith(ASYNC_SUFFIX)
    ]
    if not names:
        raise InputError(f"{path} has no public function")
    wanted = wanted.removeprefix("@") if wanted else names[0] if len(names) == 1 else None
    if (wanted or "main") in names:
        return wanted or "main"
    fault = f"has no public function named '{wanted}'" if wanted else "has several functions"
    raise InputError(f"{path} {fault}: pass --function with one of {', '.join(names)}")


def parameters_of(module: ir.Module, function: str) -> list[Parameter]:
    """Reads the parameters of a function at the ``input`` phase."""
    functions = host_functions(module)
    parameters, names = [], iter(input_names(functions[function]))
    for argument in functions[function].regions[0].blocks[0].arguments:
        kind = _imported_type(argument, functions) or argument.type
        if str(kind) == "!hal.buffer_view":
            parameters.append(UNUSED)
            continue
        is_tensor = isinstance(kind, ir.RankedTensorType)
        element = kind.element_type if is_tensor else kind
        if not _is_number(element) or isinstance(kind, ir.ComplexType):
            raise InputError(
                f"argument {argument.arg_number + 1} of @{function} has type {kind}: "
                "only ordinary integers, floats and ranked tensors of them can be passed"
            )
        shape = [size if size >= 0 else None for size in kind.shape] if is_tensor else []
        parameters.append(
            Parameter(tuple(shape), str(element).lstrip("su"), is_tensor, name=next(names, ""))
        )
    return parameters


def _is_number(kind: ir.Type) -> bool:
    if isinstance(kind, ir.ComplexType):
        return str(kind.element_type) in ("f32", "f64")
    if not isinstance(kind, ir.IntegerType | ir.IndexType | ir.FloatType):
        return False
    try:
        dtype_of(str(kind).lstrip("su"))
    except NoReferenceError:
        return False
    return True


def _is_public(op: ir.OpView) -> bool:
    attributes = op.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def _imported_type(value: ir.Value, functions: dict[str, ir.OpView]) -> ir.Type | None:
    """Follows a buffer view, as PyTorch functions take, to the tensor that it becomes."""
    for use in value.uses:
        user = use.owner
        if user.operation.name == "hal.tensor.import" and use.operand_number == 0:
            return user.attributes["target_encoding"].value
        if user.operation.name in CALLS and user.attributes["callee"].value in functions:
            others = dict(functions)
            callee = others.pop(user.attributes["callee"].value)
            argument = callee.regions[0].blocks[0].arguments[use.operand_number]
            if found := _imported_type(argument, others):
                return found
    return None
