"""Runs a generator's file, and compiles its pipeline under a schedule. Only children call this."""

import contextlib
import functools
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import halide as hl

from halide_kernels.messages import GeneratorFile
from halide_kernels.own_schedule import without_directives
from tuner.errors import InputError

ENTRY = "pipeline"
STRICT = "-strict_float"

_MODULE = "tuned_generator"
_ALIASED = "_halide_alias_generator_params"
_READERS: dict[type, Callable[[str], object]] = {
    bool: lambda text: {"true": True, "false": False}[text.lower()],
    int: int,
    float: float,
}


@dataclass(frozen=True)
class Instance:
    """A generator after ``generate``, with its pipeline.

    Attributes:
        roots: The Funcs that it would put at the root even for an autoscheduler.
    """

    name: str
    generator: Any
    pipeline: Any
    roots: list[Any]

    @property
    def inputs(self) -> list[Any]:
        """Halide's ``Parameter`` for each."""
        return [self.generator._get_input_parameter(name) for name in self._names("Input")]

    @property
    def outputs(self) -> dict[str, Any]:
        """Each Func, by the generator's name for it."""
        return {name: self.generator._get_output_func(name) for name in self._names("Output")}

    def functions(self) -> list[Any]:
        """Lists the Funcs, each after those that it calls."""
        return _functions(self.pipeline)

    def compile(self, target: str, *kinds: str) -> list[bytes]:
        """Gives some of Halide's outputs, such as ``object``, without its runtime."""
        arguments = [each._to_argument() for each in self.inputs]
        with tempfile.TemporaryDirectory() as folder:
            paths = {getattr(hl.OutputFileType, kind): Path(folder, kind) for kind in kinds}
            names = {kind: str(path) for kind, path in paths.items()}
            self.pipeline.compile_to(names, arguments, ENTRY, hl.Target(f"{target}-no_runtime"))
            return [path.read_bytes() for path in paths.values()]

    def _names(self, direction: str) -> list[str]:
        return [each.name for each in self.generator._get_arginfos() if each.dir.name == direction]


def host_like(target: str) -> str:
    """Spells this machine, as strict about floats as another target is."""
    return str(hl.get_host_target().to_string()) + STRICT * target.endswith(STRICT)


def instantiate(file: GeneratorFile, target: str, script: str | None) -> Instance:
    """Generates the pipeline.

    Args:
        script: Defines ``schedule``, which takes the place of the generator's own. With ``None``,
            the generator is run as it is.
    """
    name, kind = _chosen(file)
    scope: dict[str, Any] = {}
    roots: list[Any] = []
    exec(script or "", scope)

    def generate(generator: Any) -> None:
        if script is None:
            kind.generate(generator)
            return
        with without_directives() as placed:
            kind.generate(generator)
        roots.extend(placed)
        outputs = [getattr(generator, name) for name in generator._outputs_dict]
        if placed and any(each.is_extern() for each in _functions(hl.Pipeline(outputs))):
            for func in placed:  # Nothing tells which Funcs an extern one reads.
                func.compute_root()
        scope.get("schedule", lambda _: None)(generator)

    members = {"generate": generate, _ALIASED: _parameters(file, kind)}
    autoscheduler = hl.AutoschedulerParams("" if script is None else "LoweringTuner")
    with _blaming(file), hl.GeneratorContext(hl.Target(target), autoscheduler):
        generator = type(kind)(kind.__name__, (kind,), members)()
        return Instance(name, generator, generator._build_pipeline(), roots)


def _parameters(file: GeneratorFile, kind: Any) -> dict[str, object]:
    """Adds the user's values to an alias's, less those for an autoscheduler."""
    values = {n: v for n, v in getattr(kind, _ALIASED, {}).items() if "autoscheduler" not in n}
    own = {n: v._value for n in dir(kind) if isinstance(v := getattr(kind, n), hl.GeneratorParam)}
    for text in file.parameters:
        name, _, value = text.partition("=")
        if not value or not (name in own or name.endswith((".type", ".dim"))):
            known = f"write NAME=VALUE, for {', '.join(own)}" if own else "it has none"
            raise InputError(f"--compile-flag {text} sets no parameter of {file.path}: {known}")
        try:  # Halide would take any text for true.
            values[name] = _READERS.get(type(own.get(name)), str)(value)
        except (KeyError, ValueError):
            raise InputError(f"--compile-flag {text}: give a value like {own[name]}") from None
    return values


def _functions(pipeline: Any) -> list[Any]:
    found: list[Any] = []
    with contextlib.suppress(hl.HalideError):  # Nothing else tells how many there are.
        while True:
            found.append(pipeline.get_func(len(found)))
    return found


@functools.cache
def _chosen(file: GeneratorFile) -> tuple[str, Any]:
    """Runs the file, which Halide allows once in a process."""
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(file.folder / file.path)
    sys.path.insert(0, str(Path(module.__file__).parent))
    with contextlib.suppress(OSError):  # A node of a cluster may not have that folder.
        os.chdir(file.folder)
    with _blaming(file):
        exec(compile(file.text, module.__file__, "exec"), vars(module))
    kinds = {
        name.rpartition(".")[2]: kind
        for name, kind in hl._generator_helpers._python_generators.items()
        if any(base.__module__ == _MODULE for base in kind.__mro__)
    }
    if not kinds:
        raise InputError(f"{file.path} defines no generator: mark a class with @hl.generator")
    own = (name for name, kind in kinds.items() if not hasattr(kind, _ALIASED))
    name = file.name or " or ".join(own)
    if name not in kinds:
        raise InputError(f"{file.path} defines {', '.join(kinds)}: name one with --function")
    return name, kinds[name]


@contextlib.contextmanager
def _blaming(file: GeneratorFile) -> Iterator[None]:
    """Turns whatever the user's code raises into one line, with its place in the file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [each.lineno for each in frames if each.filename == str(file.folder / file.path)]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        message = error.msg if isinstance(error, SyntaxError) else str(error).removeprefix("Error:")
        cause = " ".join(f"{type(error).__name__}: {message}".split())
        raise InputError(f"{file.path}{f':{line}' if line else ''}: {cause}") from None
