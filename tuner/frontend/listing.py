"""The distinct dispatches of a program under one set of flags."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from iree.compiler import ir

from dispatch_ir.graph import Dispatch
from dispatch_ir.mlir.function import Reading, read_function, site_of
from dispatch_ir.mlir.locations import layers_at, origins, shown
from dispatch_ir.mlir.view import dispatch_functions, spec_view
from dispatch_ir.problem import Site
from dispatch_ir.sample import Array
from executors.base import Executor
from executors.spill import Data
from executors.toolchain import WITH_CPU_CHECK
from strategies.spec.writer import applied_signature
from tuner.errors import InputError, TunerError
from tuner.frontend.archives import parameters_in
from tuner.frontend.constants import constants_in, parameter_name, read_constants, split_constants
from tuner.frontend.heavy import dispatches_and_weights
from tuner.frontend.modules import called_ops, parse, symbol_name
from tuner.frontend.phases import (
    TIMEOUT,
    advance,
    data_of,
    is_large,
    is_rejection,
    offloaded,
    output_of,
)
from tuner.frontend.program import Program, load_program
from tuner.options.settings import ProgramOptions

_FORMING = ("input", "executable-sources")


@dataclass(frozen=True, eq=False)
class Entry:
    """One distinct dispatch.

    Attributes:
        name: The first dispatch function with this signature that the program calls.
        names: Every dispatch function in the module with this signature.
        layers: The names of those of the model whose work its calls do.
        origins: For each place that calls it, the sums of the model whose work it does there.
    """

    name: str
    names: tuple[str, ...]
    site: Site = field(repr=False)
    dispatch: Dispatch = field(repr=False)
    layers: tuple[str, ...] = ()
    origins: tuple[frozenset[str], ...] = ()


@dataclass(frozen=True, eq=False)
class Listing:
    """A variant: a program compiled with one set of flags, up to but not including codegen.

    Attributes:
        module: Bytecode at ``executable-sources``, with names in place of its weights.
        entries: The distinct dispatches that the program's calls reach.
        view: ``module`` with its dispatch functions as a spec sees them.
        functions: Every dispatch function of ``view`` and its reading, by name.
        constants: The weights, by those names.
        front_end_seconds: The CPU time that a compile takes before any codegen.
        sources: ``module`` with its weights, from which a build can go on. Empty if those are many.
    """

    program: Program
    flags: tuple[str, ...]
    module: bytes = field(repr=False)
    entries: tuple[Entry, ...]
    view: ir.Module = field(repr=False)
    functions: Mapping[str, tuple[ir.OpView, Reading]] = field(repr=False)
    constants: Mapping[str, Array] = field(repr=False)
    front_end_seconds: float
    sources: Data = field(repr=False)


def list_dispatches(
    program: Program, flags: Sequence[str], executor: Executor, timeout: float = TIMEOUT
) -> Listing:
    """Forms a program's dispatches under ``flags``, which include the target's, and reads them."""
    form = _formed_in_memory if is_large(program.module) else _formed
    bytecode, constants, seconds, sources = form(program, flags, executor, timeout)
    parameters = parameters_in(program.archives or ())
    constants |= {parameter_name(*name): data for name, data in parameters.items()}
    view = parse(bytecode)
    functions = {_name_of(op): (op, read_function(op)) for op in spec_view(view)}
    entries = _distinct(functions, called_ops(view, *program.functions))
    seconds += program.reading_seconds
    if sources and not functions:  # Such a program cannot check its CPU, and need not.
        build = advance(program.module, _FORMING, flags, executor, timeout).result()
        sources = data_of(build, f"compile {program.path}")
    return Listing(
        program, tuple(flags), bytecode, entries, view, functions, constants, seconds, sources
    )


_Formed = tuple[bytes, dict[str, Array], float, Data]


def _formed(program: Program, flags: Sequence[str], executor: Executor, timeout: float) -> _Formed:
    """Gives a listing's ``module``, ``constants`` and ``sources``, and the CPU time taken."""
    build = advance(program.module, _FORMING, [*flags, WITH_CPU_CHECK], executor, timeout).result()
    if is_rejection(build):
        raise InputError(f"IREE cannot compile {program.path}, even with no spec: {build.reason}")
    sources = data_of(build, f"compile {program.path}")
    bytecode, names, holder = offloaded(split_constants, sources, timeout=timeout)
    return bytecode, read_constants(names, holder, executor, timeout), build.seconds, sources


def _formed_in_memory(
    program: Program, flags: Sequence[str], executor: Executor, timeout: float
) -> _Formed:
    """If that fails, ``iree-compile`` itself says why, or takes a flag that is its own."""
    deadline = time.monotonic() + timeout
    try:
        bytecode, names, weights, seconds = offloaded(
            dispatches_and_weights, program.module, flags, timeout=timeout
        )
    except TunerError:
        return _formed(program, flags, executor, deadline - time.monotonic())
    return bytecode, constants_in(names, weights), seconds, b""


def list_source(
    source: ProgramOptions, flags: Sequence[str], executor: Executor, timeout: float = TIMEOUT
) -> Listing:
    """Reads a user's file and lists its dispatches, with one timeout for both."""
    deadline = time.monotonic() + timeout
    program = load_program(source, flags, executor, timeout)
    return list_dispatches(program, flags, executor, deadline - time.monotonic())


def applied_signatures(
    listing: Listing, spec: str, executor: Executor, timeout: float = TIMEOUT
) -> dict[str, str]:
    """Has stock IREE apply a spec, and tells which functions it changed.

    Returns:
        For each changed function, named as in ``Entry.names``, the signature whose config it got.
    """
    phases = ("executable-sources", "executable-configurations")
    build = advance(listing.module, phases, listing.flags, executor, timeout, spec)
    module = parse(output_of(build.result(), f"apply the spec to {listing.program.path}"))
    applied = {_name_of(op): applied_signature(op) for op in dispatch_functions(module)}
    return {name: signature for name, signature in applied.items() if signature}


def callee_of(dispatch: ir.OpView) -> str:
    """Names the function that a ``stream.cmd.dispatch`` calls."""
    executable, *_, function = ir.SymbolRefAttr(dispatch.attributes["entry_points"][0]).value
    return _unique_name(executable, function)


def _distinct(
    functions: Mapping[str, tuple[ir.OpView, Reading]], host_code: Iterable[ir.OpView]
) -> tuple[Entry, ...]:
    by_signature = defaultdict(list)
    for name, (_, reading) in functions.items():
        by_signature[reading.dispatch.signature].append(name)
    calls: dict[str, list[ir.OpView]] = defaultdict(list)
    for op in host_code:
        if op.operation.name == "stream.cmd.dispatch" and (name := callee_of(op)) in functions:
            calls[functions[name][1].dispatch.signature].append(op)
    entries = []
    for signature, ops in calls.items():
        function, reading = functions[name := callee_of(ops[0])]
        places = [layers_at(op.location) for op in ops]
        layers = shown(layer for each in places for layer in each), tuple(map(origins, places))
        names = tuple(by_signature[signature])
        entries.append(Entry(name, names, site_of(function), reading.dispatch, *layers))
    return tuple(entries)


def _name_of(function: ir.OpView) -> str:
    executable = function.operation.parent.parent.parent
    return _unique_name(symbol_name(executable), symbol_name(function))


def _unique_name(executable: str, function: str) -> str:
    """IREE names a function after its executable, but keeps that name in copies of it."""
    return function if function.startswith(executable) else f"{executable}::{function}"
