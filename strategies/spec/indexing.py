"""Keeps the cost of a spec from growing with the square of its dispatches.

IREE copies, parses and verifies the whole spec for each dispatch. So a spec holds only an index.
That compares the types of the dispatch's bindings with those of each group of scripts, and
hands IREE the one group that fits, as a spec of its own in bytecode.
"""

from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import transform
from iree.compiler.dialects.transform import structured

from dispatch_ir.mlir.use_def import SUBSPAN, UseDefGraph, nested_ops
from dispatch_ir.mlir.view import without_locations
from strategies.script.transforms import annotate, find, if_any, merge, op_handle, value_handle
from strategies.spec.linking import (
    Assignment,
    entry_point,
    link,
    materialized,
    new_library,
    print_library,
)
from strategies.spec.matcher import layouts

SPEC_PASS = "iree-codegen-materialize-user-configs"
"""Applies the spec in a module's ``_SPEC_ATTRIBUTE``, from its sequence ``_INDEXED_ENTRY``."""

_SPEC_ATTRIBUTE = "iree_codegen.tuning_spec_mlirbc"
_INDEXED_ENTRY = "__kernel_config"
_PARAM = transform.ParamConstantOp.OPERATION_NAME
_COUNT = "tuner.bindings"

_Types = tuple[ir.Type, ...]


def indexed(assignments: Sequence[Assignment], entry: str) -> ir.Module:
    """Gives a module of one sequence. It has three ops for each group, and no symbols to verify."""
    alike: dict[tuple[_Types, ...], list[Assignment]] = {}
    for assignment in assignments:
        alike.setdefault(_binding_types(assignment), []).append(assignment)
    groups = {forms: ir.StringAttr.get(_bytecode(group)) for forms, group in alike.items()}
    library = new_library()
    with entry_point(library, entry) as given:
        function = materialized(given)
        module = transform.GetParentOp(op_handle(), function).result
        _label(module, find(function, SUBSPAN), max(len(forms[0]) for forms in groups))
        for forms, indexed in groups.items():
            hits = [_labelled(module, types) for types in forms]
            annotate(merge(hits) if hits[1:] else hits[0], _SPEC_ATTRIBUTE, indexed)
        transform.ApplyRegisteredPassOp(op_handle(), module, SPEC_PASS)
        transform.YieldOp([function])
    return library


def scripts_of(spec: str) -> str:
    """Gives the text of the scripts behind a spec's index, or the spec if it has none."""
    if _SPEC_ATTRIBUTE not in spec:
        return spec
    with ir.Context() as context:
        context.enable_multithreading(False)
        try:
            index = ir.Module.parse(spec)
            values = (
                op.attributes["value"] for op in nested_ops(index.operation) if op.name == _PARAM
            )
            groups = [ir.Module.parse(each.value_bytes) for each in values]
        except ir.MLIRError:
            return spec
        return "\n\n".join(print_library(each, {}) for each in groups)


def _binding_types(assignment: Assignment) -> tuple[_Types, ...]:
    """Gives the types that a dispatch's bindings have in each of its forms."""
    source = ir.Module.parse(assignment.site.function)
    use_def = UseDefGraph(source.body.operations[0])
    subspans = [op for op in nested_ops(use_def.function) if op.name == SUBSPAN]
    return tuple(tuple(op.result.type for op in subspans) for _ in layouts(use_def))


def _bytecode(group: Sequence[Assignment]) -> bytes:
    """Goes through text, as matchers expect the attributes that the parser adds."""
    module, _ = link(group, _INDEXED_ENTRY, is_materialized=True)
    return without_locations(module.operation.get_asm(assume_verified=True))


def _label(module: ir.Value, subspans: ir.Value, most: int) -> None:
    """Writes on a module how many bindings there are, and the types of the first ``most``."""
    any_param = transform.AnyParamType.get()
    number = transform.ParamType.get(ir.IntegerType.get_signless(64))
    transform.AnnotateOp(module, _COUNT, param=transform.NumAssociationsOp(number, subspans))
    # A split with an overflow crashes on too few ops, so the bindings are repeated.
    enough, handles = merge([subspans] * (most + 1)), [op_handle()] * (most + 1)
    *firsts, _ = transform.SplitHandleOp(handles, enough, overflow_result=most).results
    for position, handle in enumerate(firsts):
        with if_any(handle) as subspan:
            binding = transform.GetResultOp(value_handle(), subspan, [0]).result
            kind = transform.GetTypeOp(any_param, binding).result
            transform.AnnotateOp(module, f"{_COUNT}.{position}", param=kind)


def _labelled(module: ir.Value, types: _Types) -> ir.Value:
    """Gives the module if its labels name these types, and otherwise an empty handle."""
    labels = {f"{_COUNT}.{position}": ir.TypeAttr.get(each) for position, each in enumerate(types)}
    labels[_COUNT] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), len(types))
    return structured.MatchOp(op_handle(), module, ops=["builtin.module"], op_attrs=labels).result
