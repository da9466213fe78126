"""The forms that one dispatch takes at different buffer offsets.

A dispatch that only copies is on memrefs by the time a spec sees it, and a memref's type tells
whether its buffer starts at offset zero. Matchers compare types, so each case needs its own.
"""

import itertools
from collections.abc import Iterator

from iree.compiler import ir

from strategies.anatomy import Anatomy, producer
from strategies.reading.values import is_dynamic


def layouts(anatomy: Anatomy) -> Iterator[None]:
    """Retypes the function in place, and pauses at each of its forms."""
    buffers = [binding for binding in anatomy.bindings if isinstance(binding.type, ir.MemRefType)]
    for shifts in itertools.product((False, True), repeat=len(buffers)):
        for buffer, shifted in zip(buffers, shifts, strict=True):
            _retype(buffer, _layout(None, _dense_strides(buffer.type.shape)) if shifted else None)
        yield


def _retype(view: ir.Value, layout: ir.Attribute | None) -> None:
    old = view.type
    view.set_type(ir.MemRefType.get(old.shape, old.element_type, layout, old.memory_space))
    for use in view.uses:
        user = use.owner.operation
        if user.name == "memref.assume_alignment":
            _retype(user.result, layout)
        elif user.name == "memref.subview":
            strides, _ = user.result.type.get_strides_and_offset()
            _retype(user.result, _layout(_offset(user.result), strides))


def _layout(offset: int | None, strides: list[int]) -> ir.Attribute:
    dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
    return ir.StridedLayoutAttr.get(dynamic if offset is None else offset, strides)


def _dense_strides(shape: list[int]) -> list[int]:
    dense = ir.MemRefType.get(shape, ir.IndexType.get())
    return list(dense.get_strides_and_offset()[0])


def _offset(subview: ir.Value) -> int | None:
    """Gives the offset at which a subview starts, if it is static."""
    op = producer(subview)
    strides, base = op.operands[0].type.get_strides_and_offset()
    steps = zip(op.attributes["static_offsets"], strides, strict=True)
    terms = [(base, 1), *((offset, stride) for offset, stride in steps if offset != 0)]
    if any(is_dynamic(factor) for term in terms for factor in term):
        return None
    return int(sum(offset * stride for offset, stride in terms))
