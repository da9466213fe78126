"""Links the scripts of many dispatches into one tuning spec."""

import re
import textwrap
from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import transform

from search_spaces.space import DEFAULT, RefusedError
from strategies.anatomy import Anatomy
from strategies.matching.layouts import layouts
from strategies.matching.matcher import build_matcher
from strategies.registry import strategy_named
from strategies.script import Script
from strategies.section import Section
from strategies.site import Assignment
from strategies.transforms import PROPAGATE, SUPPRESS, annotate, op_handle
from strategies.view import MATERIALIZE_ENCODINGS

_MARKER = "tuner.signature"
_ENTRY_POINT = "apply_all"


def build_spec(assignments: Sequence[Assignment]) -> str:
    """Gives the text of a spec that applies each config to its dispatch, in any program.

    Raises:
        RefusedError: A strategy is unknown, or cannot lower its dispatch with its config.
    """
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        module = ir.Module.create()
        module.operation.attributes["sym_name"] = ir.StringAttr.get("lowering_tuner")
        module.operation.attributes["transform.with_named_sequence"] = ir.UnitAttr.get()
        comments: dict[str, str] = {}
        for assignment in assignments:
            if assignment.config != DEFAULT:
                _add_dispatch(module, assignment, comments)
        _add_entry_point(module, list(comments))
        try:
            module.operation.verify()
        except ir.MLIRError as error:
            raise RefusedError(f"the script is not valid: {error}") from error
        return _print(module, comments)


def applied_signature(function: ir.OpView) -> str | None:
    """Gives the signature of the dispatch that a spec took a function for, if it changed it."""
    attributes = function.attributes
    return str(attributes[_MARKER].value) if _MARKER in attributes else None


def _add_dispatch(module: ir.Module, assignment: Assignment, comments: dict[str, str]) -> None:
    strategy = strategy_named(assignment.config.strategy)
    source = ir.Module.parse(assignment.site.function)
    anatomy = Anatomy(source.body.operations[0])
    for _ in layouts(anatomy):
        stem = _fresh_name(assignment.site.name, comments)
        comments[stem] = _comment(assignment)
        section = Section(module, stem)
        with section.sequence("") as candidate:
            matcher = build_matcher(section, anatomy)
            hit = transform.IncludeOp([op_handle()], matcher, SUPPRESS, [candidate]).result
            once = transform.ForeachOp([], [hit])
            transform.YieldOp([])
        with ir.InsertionPoint(once.body):
            (function,) = once.bodyTargets
            strategy(Script(section, anatomy, function), assignment.problem, assignment.config.knobs)
            annotate(function, _MARKER, ir.StringAttr.get(assignment.problem.dispatch.signature))
            transform.YieldOp([])


def _add_entry_point(module: ir.Module, sequences: list[str]) -> None:
    consumed = [{"transform.consumed": ir.UnitAttr.get()}]
    with ir.InsertionPoint.at_block_begin(module.body):
        entry = transform.NamedSequenceOp(
            _ENTRY_POINT, [op_handle()], [op_handle()], arg_attrs=consumed
        )
    entry.attributes["iree_codegen.tuning_spec_entrypoint"] = ir.UnitAttr.get()
    with ir.InsertionPoint(entry.body):
        function = transform.ApplyRegisteredPassOp(
            op_handle(), entry.bodyTarget, MATERIALIZE_ENCODINGS
        ).result
        for sequence in sequences:
            transform.IncludeOp([], sequence, PROPAGATE, [function])
        transform.YieldOp([function])


def _fresh_name(name: str, taken: dict[str, str]) -> str:
    stem = "lower_" + re.sub(r"\W", "_", name, flags=re.ASCII)
    fresh, copies = stem, 1
    while fresh in taken:
        copies += 1
        fresh = f"{stem}_{copies}"
    return fresh


def _comment(assignment: Assignment) -> str:
    """Names come from users' files, so nothing in them may end the comment or the line."""
    lines = [assignment.site.name, assignment.config.key, *assignment.note.splitlines()]
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    return "".join(f"// {line}\n" for line in printable)


def _print(module: ir.Module, comments: dict[str, str]) -> str:
    """MLIR keeps no comments, so the module is printed symbol by symbol."""
    symbols = [
        comments.get(ir.SymbolTable.get_symbol_name(op).value, "")
        + op.get_asm(use_local_scope=True, assume_verified=True).rstrip()
        for op in module.body
    ]
    shell = module.operation.get_asm(skip_regions=True, use_local_scope=True, assume_verified=True)
    opening = shell.rstrip().removesuffix("{...}")
    body = textwrap.indent("\n\n".join(symbols), "  ")
    return f"{opening}{{\n{body}\n}}\n"
