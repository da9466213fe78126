"""Reading a user's file into a program."""

import codecs
import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from iree.compiler import ir

from dispatch_ir.reference import NoReferenceError
from dispatch_ir.storage import dtype_of
from executors.base import Build, Executor
from executors.spill import Data, Spilled, spilled
from tuner.errors import InputError
from tuner.frontend import limits
from tuner.frontend.importers import Model, format_of, import_program
from tuner.frontend.importers.archives import missing_weights
from tuner.frontend.inputs import UNUSED, Input, Parameter, bind_inputs
from tuner.frontend.modules import CALLS, host_functions, parse, spilled_bytecode
from tuner.frontend.phases import TIMEOUT, advance, data_of, is_rejection, offloaded
from tuner.frontend.resources import inline_resources

_HEAD_BYTES = 4096
_BYTECODE_MAGIC = b"ML\xefR"
_LOCATED_ERROR = re.compile(r"^(?P<file>.*?):(?P<place>\d+:\d+): error: (?P<message>.*)$", re.M)
_ILLEGAL_OP = re.compile(r'failed to legalize .*?name = "(?P<name>onnx\.[\w.]+)"')
_CUSTOM_OP = re.compile(r'failed to legalize .*?operator_name = "(?P<name>[^"]+)"')

_ASYNC_SUFFIX = "$async"
"""The suffix of the second entry point that a PyTorch function is given."""


@dataclass(frozen=True)
class Version:
    """A rewritten version of a program.

    Attributes:
        applied: The rules that changed something.
        failures: For each rule of which a replacement was taken back, the reason.
        original: A digest of the program that it was made from.
    """

    name: str
    applied: tuple[str, ...]
    failures: Mapping[str, str]
    original: str


@dataclass(frozen=True, eq=False)
class Program:
    """A module, the function of it that is tuned for, and what that function is called with.

    Attributes:
        module: Bytecode at the ``input`` phase, from which every variant is compiled.
        seed: Seeds the data of the inputs that have none.
        source: What a user compiles.
        is_converted: Whether ``source`` differs from the file, which ``iree-compile`` cannot take.
        reading_seconds: The CPU time of compiling ``source`` to ``module``.
        model: How the file was imported, if it is a model.
        version: The rewritten version that its module holds beside the original, if any.
    """

    path: Path
    function: str
    module: Spilled = field(repr=False)
    inputs: tuple[Input, ...]
    seed: int
    source: Spilled = field(repr=False)
    is_converted: bool
    reading_seconds: float
    model: Model | None = None
    version: Version | None = None


def load_program(
    path: Path,
    function: str | None,
    inputs: Sequence[str] | None,
    seed: int,
    flags: Sequence[str],
    executor: Executor,
    timeout: float = TIMEOUT,
    archives: Sequence[str] = (),
    repairs: Sequence[str] = (),
) -> Program:
    """Reads an ONNX or TFLite model, or MLIR in any dialect that ``iree-compile`` accepts.

    Args:
        function: May be left out if there is one public function, or one named ``main``.
        inputs: The ``--input`` values. A function with static shapes needs none. With
            ``None`` the program can be listed but not run, whatever its shapes.
        flags: The target's flags and the user's own.
        archives: The ``--parameters`` values, whose weights become part of the program.
        repairs: The ops of a model to replace by their definitions. One that IREE refuses is added.

    Raises:
        InputError: If the file, the function or the inputs are at fault.
    """
    head = _first_bytes(path)
    is_imported = bool(format_of(path) or archives)
    model = Model(path, None if inputs is None else tuple(inputs), function, tuple(repairs))
    source = spilled(import_program(model, archives, timeout) if is_imported else _read(path, head))
    build = advance(source, ("start", "input"), flags, executor, timeout).result()
    if is_rejection(build):
        refused = format_of(path) and _ILLEGAL_OP.search(build.diagnostics)
        if refused and (op := refused["name"].removeprefix("onnx.")) not in repairs:
            with contextlib.suppress(InputError):
                more = (*repairs, op)
                return load_program(
                    path, function, inputs, seed, flags, executor, timeout, (), more
                )
        raise InputError(_explain(build, path))
    module, is_run = spilled(data_of(build, f"read {path}")), inputs is not None
    function, parameters, inlined = offloaded(
        _entry_point, module, path, function, is_run, timeout=timeout
    )
    bound = () if inputs is None else bind_inputs(parameters, inputs, function)
    if inlined:
        source = module = inlined
    is_converted = is_imported or bool(inlined) or head.startswith(codecs.BOM_UTF8)
    return Program(
        path,
        function,
        module,
        bound,
        seed,
        source,
        is_converted,
        build.seconds,
        model if format_of(path) else None,
    )


def _entry_point(
    bytecode: Data, path: Path, wanted: str | None, is_run: bool
) -> tuple[str, list[Parameter], Spilled | None]:
    """Gives a function's name, its parameters if it is to be run, and the module if it changed."""
    module = parse(bytecode)
    if limits.regions_are_too_deep(module):
        raise InputError(f"{path} nests regions deeper than the limit of {limits.MAX_REGIONS}")
    function = choose_function(module, wanted, path)
    if is_run and (missing := missing_weights(module)):
        raise InputError(
            f"{path} takes weights such as @{missing[0]} from a parameter archive: "
            "pass it as --parameters FILE.irpa, or as SCOPE=FILE.irpa if they name a scope"
        )
    inlined = spilled_bytecode(module) if inline_resources(module) else None
    return function, parameters_of(module, function) if is_run else [], inlined


def _first_bytes(path: Path) -> bytes:
    """Also refuses a file that cannot be read."""
    try:
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            limit = f"the limit of {limits.MAX_FILE_BYTES >> 30} GiB"
            raise InputError(f"{path} is larger than {limit}")
        if not path.is_file():
            raise InputError(f"{path} is a folder, a pipe or a device: give the program's file")
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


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
    op = _ILLEGAL_OP.search(build.diagnostics) or _CUSTOM_OP.search(build.diagnostics)
    if format_of(path) and op:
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
        if _is_public(op) and not name.endswith(_ASYNC_SUFFIX)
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
    parameters = []
    for argument in functions[function].regions[0].blocks[0].arguments:
        kind = _imported_type(argument, functions) or argument.type
        if str(kind) == "!hal.buffer_view":
            parameters.append(UNUSED)
            continue
        is_tensor = isinstance(kind, ir.RankedTensorType)
        element = kind.element_type if is_tensor else kind
        if not _is_number(element):
            raise InputError(
                f"argument {argument.arg_number + 1} of @{function} has type {kind}: "
                "only ordinary integers, floats and ranked tensors of them can be passed"
            )
        shape = [size if size >= 0 else None for size in kind.shape] if is_tensor else []
        parameters.append(Parameter(tuple(shape), str(element).lstrip("su"), is_tensor))
    return parameters


def _is_number(kind: ir.Type) -> bool:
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
