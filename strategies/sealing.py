"""Keeps the cost of a spec from growing with the square of its dispatches.

IREE copies, parses and verifies the whole spec for each dispatch. In a sealed spec it finds only an
index. That compares the types of the dispatch's bindings with those of each group of scripts, and
hands IREE the one group that fits, as a spec of its own in bytecode.
"""

import io
from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import transform
from iree.compiler.dialects.transform import structured
from iree.compiler.passmanager import PassManager

from strategies.anatomy import SUBSPAN, Anatomy, nested_ops
from strategies.library import entry_point, new_library
from strategies.linking import fresh_name, link
from strategies.matching.layouts import layouts
from strategies.section import Section
from strategies.site import Assignment
from strategies.transforms import PROPAGATE, find, if_any, merge, op_handle, value_handle

SPEC_PASS = "iree-codegen-materialize-user-configs"
"""Applies the spec in a module's ``_SPEC_ATTRIBUTE``, from its sequence ``_SEALED_ENTRY``."""

_SPEC_ATTRIBUTE = "iree_codegen.tuning_spec_mlirbc"
_SEALED_ENTRY = "__kernel_config"
_COUNT = "tuner.bindings"

_Types = tuple[ir.Type, ...]


def seal(
    assignments: Sequence[Assignment], entry: str
) -> tuple[ir.Module, dict[str, list[Assignment]]]:
    """Gives the module, and the assignments that each of its sequences holds, by its name."""
    alike: dict[tuple[_Types, ...], list[Assignment]] = {}
    for assignment in assignments:
        alike.setdefault(_binding_types(assignment), []).append(assignment)
    module = new_library()
    groups: dict[str, list[Assignment]] = {}
    for group in alike.values():
        name = fresh_name(group[0].site.name, groups)
        groups[name] = group
        _add_group(Section(module, name), group)
    with entry_point(module, entry) as function:
        _label(function, max(len(forms[0]) for forms in alike))
        hits = [
            (name, _labelled(function, types))
            for name, forms in zip(groups, alike, strict=True)
            for types in forms
        ]
        for name, hit in hits:
            with if_any(hit) as matched:
                transform.IncludeOp([], name, PROPAGATE, [matched])
    return module, groups


def _binding_types(assignment: Assignment) -> tuple[_Types, ...]:
    """Gives the types that a dispatch's bindings have in each of its forms."""
    source = ir.Module.parse(assignment.site.function)
    anatomy = Anatomy(source.body.operations[0])
    subspans = [op for op in nested_ops(anatomy.function) if op.name == SUBSPAN]
    return tuple(tuple(op.result.type for op in subspans) for _ in layouts(anatomy))


def _add_group(section: Section, group: Sequence[Assignment]) -> None:
    sealed = ir.StringAttr.get(_bytecode(group))
    with section.sequence("") as function:
        module = transform.GetParentOp(op_handle(), function).result
        spec = transform.ParamConstantOp(transform.AnyParamType.get(), sealed).result
        transform.AnnotateOp(module, _SPEC_ATTRIBUTE, param=spec)
        transform.ApplyRegisteredPassOp(op_handle(), module, SPEC_PASS)
        transform.YieldOp([])


def _bytecode(group: Sequence[Assignment]) -> bytes:
    """Goes through text, as matchers expect the attributes that the parser adds."""
    module, _ = link(group, _SEALED_ENTRY)
    parsed = ir.Module.parse(module.operation.get_asm(assume_verified=True)).operation
    PassManager.parse("builtin.module(strip-debuginfo)").run(parsed)
    stream = io.BytesIO()
    parsed.write_bytecode(stream)
    return stream.getvalue()


def _label(function: ir.Value, most: int) -> None:
    """Writes on a function how many bindings it has, and the types of the first ``most``."""
    any_param = transform.AnyParamType.get()
    subspans = find(function, SUBSPAN)
    number = transform.ParamType.get(ir.IntegerType.get_signless(64))
    transform.AnnotateOp(function, _COUNT, param=transform.NumAssociationsOp(number, subspans))
    # A split with an overflow crashes on too few ops, so the bindings are repeated.
    enough, handles = merge([subspans] * (most + 1)), [op_handle()] * (most + 1)
    *firsts, _ = transform.SplitHandleOp(handles, enough, overflow_result=most).results
    for position, handle in enumerate(firsts):
        with if_any(handle) as subspan:
            binding = transform.GetResultOp(value_handle(), subspan, [0]).result
            kind = transform.GetTypeOp(any_param, binding).result
            transform.AnnotateOp(function, f"{_COUNT}.{position}", param=kind)


def _labelled(function: ir.Value, types: _Types) -> ir.Value:
    """Gives the function if its bindings have these types, and otherwise an empty handle."""
    labels = {f"{_COUNT}.{position}": ir.TypeAttr.get(each) for position, each in enumerate(types)}
    labels[_COUNT] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), len(types))
    return structured.MatchOp(op_handle(), function, ops=["func.func"], op_attrs=labels).result
