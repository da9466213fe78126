"""Links the scripts of many dispatches into one tuning spec."""

import re
import textwrap
from collections.abc import Container, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class _Part:
    """What goes with the sequence of one dispatch."""

    matcher: str
    comment: str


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
        parts: dict[str, _Part] = {}
        for assignment in _effective(assignments):
            _add_dispatch(module, assignment, parts)
        _add_entry_point(module, parts)
        try:
            module.operation.verify()
        except ir.MLIRError as error:
            raise RefusedError(f"the script is not valid: {error}") from error
        return _print(module, {name: part.comment for name, part in parts.items()})


def applied_signature(function: ir.OpView) -> str | None:
    """Gives the signature of the dispatch that a spec took a function for, if it changed it."""
    attributes = function.attributes
    return str(attributes[_MARKER].value) if _MARKER in attributes else None


def _effective(assignments: Sequence[Assignment]) -> list[Assignment]:
    """Keeps the first assignment of each dispatch, unless it leaves the choice to IREE."""
    first: dict[str, Assignment] = {}
    for assignment in assignments:
        first.setdefault(assignment.problem.dispatch.signature, assignment)
    return [assignment for assignment in first.values() if assignment.config != DEFAULT]


def _add_dispatch(module: ir.Module, assignment: Assignment, parts: dict[str, _Part]) -> None:
    strategy = strategy_named(assignment.config.strategy)
    signature = ir.StringAttr.get(assignment.problem.dispatch.signature)
    source = ir.Module.parse(assignment.site.function)
    anatomy = Anatomy(source.body.operations[0])
    for _ in layouts(anatomy):
        stem = _fresh_name(assignment.site.name, parts)
        section = Section(module, stem)
        with section.sequence("") as function:
            script = Script(section, anatomy, function)
            strategy(script, assignment.problem, assignment.config.knobs)
            annotate(script.function, _MARKER, signature)
            transform.YieldOp([])
        parts[stem] = _Part(build_matcher(section, anatomy), _comment(assignment))


def _add_entry_point(module: ir.Module, parts: dict[str, _Part]) -> None:
    """All matchers run before any script, since a script may invalidate the function's handles."""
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
        hits = {
            sequence: transform.IncludeOp([op_handle()], part.matcher, SUPPRESS, [function]).result
            for sequence, part in parts.items()
        }
        for sequence, hit in hits.items():
            if_hit = transform.ForeachOp([], [hit])
            with ir.InsertionPoint(if_hit.body):
                transform.IncludeOp([], sequence, PROPAGATE, list(if_hit.bodyTargets))
                transform.YieldOp([])
        transform.YieldOp([function])


def _fresh_name(name: str, taken: Container[str]) -> str:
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
