"""Turns a sort of which only the first few elements are used into a top-k."""

import operator
from collections.abc import Callable, Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, tensor

from dispatch_ir.elements import is_float
from dispatch_ir.graph import Apply, Argument, Number, Scalar
from dispatch_ir.mlir.structured import read_region
from dispatch_ir.mlir.use_def import yielded
from dispatch_ir.mlir.values import UnreadableError, is_dynamic
from rewrites.algorithms.matching import Constants, defined_by, sizes_of

_MOST_KEPT = 256
"""An insertion takes k steps, so beyond this a sort is likely to win."""
_LOGIC: dict[str, Callable[..., bool]] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.select": lambda test, yes, no: bool(yes if test else no),
}


def top_k(sort: ir.Operation) -> bool:
    """The sort has keys, and perhaps their positions, which may break ties."""
    axis, (keys, *others) = (
        sort.attributes["dimension"].value,
        list(sort.operands)[: len(sort.results)],
    )
    uses = [use for result in sort.results for use in result.uses]
    ends = [_end_of_slice(use.owner.operation, axis) for use in uses]
    if not ends or None in ends or others[1:] or not all(_counts_up(x, axis) for x in others):
        return False
    count, length = max(filter(None, ends), default=0), keys.type.shape[axis]
    is_few = 0 < count <= _MOST_KEPT and (is_dynamic(length) or 4 * count <= length)
    if not is_few or (descends := _direction(sort)) is None:
        return False
    with ir.InsertionPoint(sort):
        sizes = sizes_of(keys)
        sizes[axis] = count
        outputs = [tensor.empty(sizes, result.type.element_type) for result in sort.results]
        results = _build(keys, outputs, sort.attributes["dimension"], descends)
    for old, new in zip(sort.results, results, strict=True):
        old.replace_all_uses_with(new)
    return True


def _end_of_slice(user: ir.Operation, axis: int) -> int | None:
    if user.name != "tensor.extract_slice":
        return None
    offset, size, stride = (
        user.attributes[f"static_{name}"][axis] for name in ("offsets", "sizes", "strides")
    )
    return None if is_dynamic(offset) or is_dynamic(size) or stride != 1 else int(offset + size)


def _counts_up(value: ir.Value, axis: int) -> bool:
    """Tells whether each element is its own position along an axis."""
    op = defined_by(value, "linalg.generic")
    if op is None or len(op.operands) > 1:
        return False
    identity = ir.AffineMap.get_identity(value.type.rank)
    cast = defined_by(yielded(op)[0], "arith.index_cast")
    position = cast and defined_by(cast.operands[0], "linalg.index")
    is_plain = op.attributes["indexing_maps"][0].value == identity
    return bool(is_plain and position and position.attributes["dim"].value == axis)


def _direction(sort: ir.Operation) -> bool | None:
    """Tells whether the keys descend, by trying each way in which two elements can compare."""
    try:
        [comparator] = read_region(sort, Constants())
        less, equal, greater = (
            [_holds(comparator, (key, 0, position, 0)) for position in (-1, 1)]
            for key in (-1, 0, 1)
        )
    except UnreadableError:
        return None
    is_order = sorted([less, greater]) == [[False, False], [True, True]]
    return greater[0] if is_order and equal != [False, True] else None


def _holds(node: Scalar, arguments: Sequence[int]) -> bool:
    match node:
        case Number(element="i1"):
            return bool(node.value)
        case Apply(predicate=str(test), operands=(Argument() as a, Argument() as b)):
            is_unsigned = node.name == "arith.cmpi" and test.startswith("u")
            relation = getattr(operator, test[-2:], None)
            if relation and a.position // 2 == b.position // 2 and not is_unsigned:
                return bool(relation(arguments[a.position], arguments[b.position]))
        case Apply(element="i1") if node.name in _LOGIC:
            return _LOGIC[node.name](*(_holds(each, arguments) for each in node.operands))
    raise UnreadableError("the comparator does more than compare")


def _build(
    keys: ir.Value, outputs: list[ir.Value], axis: ir.Attribute, descends: bool
) -> Sequence[ir.Value]:
    """NaN counts as the greatest, as it does for PyTorch and ONNX."""
    attributes = {
        "dimension": axis,
        "is_sorted": ir.UnitAttr.get(),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, 1, len(outputs) - 1]),
    }
    types, element = [each.type for each in outputs], keys.type.element_type
    op = ir.Operation.create(
        "iree_linalg_ext.topk_v2", types, [keys, *outputs], attributes, regions=1
    )
    with ir.InsertionPoint(block := op.regions[0].blocks.append(element, element)):
        high, low = list(block.arguments)[:: 1 if descends else -1]
        if is_float(str(element)):
            above = arith.cmpf(arith.CmpFPredicate.UGT, high, low)
            first = arith.andi(above, arith.cmpf(arith.CmpFPredicate.ORD, low, low))
        else:
            first = arith.cmpi(arith.CmpIPredicate.sgt, high, low)
        ir.Operation.create("iree_linalg_ext.yield", [], [first])
    return list(op.results)
