"""A digest of a dispatch's structure."""

import hashlib
from collections.abc import Iterator

from iree.compiler import ir

from strategies.anatomy import Anatomy, dynamic_sizes, nested_ops, producer

_DIGITS = 16
# These follow from the others, and an op has them or not depending on how it was made.
_DERIVED_ATTRIBUTES = ("linalg.memoized_indexing_maps", "operandSegmentSizes")


def signature_of(anatomy: Anatomy) -> str:
    """Hashes the graph, leaving out names, locations, the prelude and buffer offsets."""
    return hashlib.sha256("\n".join(_lines(anatomy)).encode()).hexdigest()[:_DIGITS]


def _lines(anatomy: Anatomy) -> Iterator[str]:
    leaves = [*anatomy.bindings, *anatomy.scalars]
    numbers = {value: number for number, value in enumerate(leaves)}

    def spell(values: list[ir.Value]) -> list[str]:
        return [f"{numbers.setdefault(v, len(numbers))}:{_spell_type(v.type)}" for v in values]

    for binding in anatomy.bindings:
        yield f"binding {spell([binding, *dynamic_sizes(binding)])}"
    producers = [producer(use.value) for use in anatomy.uses if use.value not in leaves]
    for top in dict.fromkeys([*anatomy.stores, *producers]):
        for op in reversed(list(nested_ops(top))):
            arguments = [a for region in op.regions for block in region for a in block.arguments]
            values = [spell(list(group)) for group in (op.operands, op.results, arguments)]
            yield f"{op.name} {values} {_spell_attributes(op)}"


def _spell_type(type_: ir.Type) -> str:
    """A memref's layout is left out, since it holds the buffer's offset."""
    if isinstance(type_, ir.MemRefType):
        return f"memref {type_.shape} {type_.element_type}"
    return str(type_)


def _spell_attributes(op: ir.Operation) -> list[str]:
    if op.name == "memref.assume_alignment":
        return []
    names = sorted(name for name in op.attributes if name not in _DERIVED_ATTRIBUTES)
    return [f"{name}={op.attributes[name]}" for name in names]
