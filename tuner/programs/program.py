"""Reading a user's file into a program."""

import codecs
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from executors.interface import Build, Executor
from executors.parking import Data, Parked, bytes_of, parked
from tuner.errors import InputError
from tuner.programs import limits
from tuner.programs.entry_point import choose_function, parameters_of
from tuner.programs.importers import Model, format_of, import_program
from tuner.programs.importers.archives import missing_weights
from tuner.programs.inputs import Input, Parameter, bind_inputs
from tuner.programs.modules import parse
from tuner.programs.offloading import offloaded
from tuner.programs.phases import TIMEOUT, advance, data_of, is_rejection

_HEAD_BYTES = 4096
_BYTECODE_MAGIC = b"ML\xefR"
_LOCATED_ERROR = re.compile(r"^(?P<file>.*?):(?P<place>\d+:\d+): error: (?P<message>.*)$", re.M)
_ILLEGAL_OP = re.compile(r'failed to legalize .*?name = "(?P<name>onnx\.[\w.]+)"')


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
    """

    path: Path
    function: str
    module: Parked = field(repr=False)
    inputs: tuple[Input, ...]
    seed: int
    source: Parked = field(repr=False)
    is_converted: bool
    reading_seconds: float
    model: Model | None = None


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
    source = parked(import_program(model, archives, timeout) if is_imported else _read(path, head))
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
    module, is_run = parked(data_of(build, f"read {path}")), inputs is not None
    function, parameters = offloaded(_entry_point, module, path, function, is_run, timeout=timeout)
    bound = () if inputs is None else bind_inputs(parameters, inputs, function)
    is_converted = is_imported or head.startswith(codecs.BOM_UTF8)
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
) -> tuple[str, list[Parameter]]:
    """Gives a function's name and, if it is to be run, its parameters."""
    module = parse(bytes_of(bytecode))
    if limits.regions_are_too_deep(module):
        raise InputError(f"{path} nests regions deeper than the limit of {limits.MAX_REGIONS}")
    function = choose_function(module, wanted, path)
    if is_run and (missing := missing_weights(module)):
        raise InputError(
            f"{path} takes weights such as @{missing[0]} from a parameter archive: "
            "pass it as --parameters FILE.irpa, or as SCOPE=FILE.irpa if they name a scope"
        )
    return function, parameters_of(module, function) if is_run else []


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
    if format_of(path) and (op := _ILLEGAL_OP.search(build.diagnostics)):
        return f"{path} has an op that IREE does not support in this form: {op['name']}"
    error = _LOCATED_ERROR.search(build.diagnostics)
    if error is None or error["place"] == "0:0":
        return f"{path}: {error['message'] if error else build.reason}"
    origin = path if error["file"] == "<stdin>" else f"{path}, from {error['file']}"
    return f"{origin}:{error['place']}: {error['message']}"
