"""Takes the maximum of dequantized bytes among the bytes, and dequantizes only that."""

from dataclasses import dataclass

from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Reduction, accumulator, fold, substitute
from dispatch_ir.rules import Rule, each, require
from rewrites.ir.nodes import Compute, Element, Node, Part, Placed, axes, compute, opened, padded
from rewrites.ir.sizes import static
from rewrites.options import Options

_WIDENINGS = ("arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp")
_FAR_BELOW = -1e30


@dataclass(frozen=True)
class _Pool:
    """``read`` is of ``source`` or its pad, whose element ``value`` rises with ``byte``."""

    node: Compute
    reduction: Reduction
    read: Element
    source: Node
    value: Expr
    byte: Element


def _maximum_of_bytes(node: Node) -> _Pool | None:
    match node:
        case Compute(reductions=[Reduction() as reduction]) if join := combiner(reduction):
            if join.update.name == "arith.maximumf" and isinstance(read := join.term, Element):
                part = read.node.padded if isinstance(read.node, Placed) else None
                source = part.node if part else read.node
                if found := _rising(source.at(axes(source.shape))):
                    return _Pool(node, reduction, read, source, *found)
    return None


def _rising(expr: Expr) -> tuple[Expr, Element] | None:
    """Spells a value out as a function of one byte, if it never falls when that rises."""
    match expr:
        case Element(element="i8"):
            return expr, expr
        case Element(node=Compute(reductions=[])):
            return _rising(opened(expr))
        case Op(name=name, operands=(inner, *others)) if found := _rising(inner):
            numbers = [each.value for each in others if isinstance(each, Literal)]
            is_rising = (
                (name in _WIDENINGS and ("ui" not in name or inner.element == "i8"))
                or (name in ("arith.subi", "arith.subf") and numbers and abs(numbers[0]) < 256)
                or (name == "arith.mulf" and numbers and 0 < numbers[0] < -_FAR_BELOW)
            )
            if is_rising and expr.element in ("i32", "f32"):
                return Op(expr.element, name, (found[0], *others)), found[1]
    return None


def _among_bytes(pool: _Pool, _: Options) -> Node:
    is_unsigned = any(
        Op(to, name, (pool.byte,)) in _chain(pool.value)
        for to, name in (("i32", "arith.extui"), ("f32", "arith.uitofp"))
    )
    least, data = Literal("i8", 0 if is_unsigned else -128), compute(pool.source.shape, pool.byte)
    if isinstance(pad := pool.read.node, Placed) and pad.padded:
        require(_is_far_below(pad.background), "its pad may be the maximum")
        require(_always_meets(pool, pad.padded), "a window may lie in its pad")
        data = padded(data, pad.shape, pad.padded.offsets, least)
    loops = pool.reduction.loops
    require(all(loop.extent.constant for loop in loops), "its window may be empty")
    require(_is_far_below(pool.reduction.inits[0]), "it starts from a number")
    so_far = accumulator("i8", loops[0].name)
    step = arith("maxui" if is_unsigned else "maxsi", so_far, data.at(pool.read.point))
    [value] = substitute([pool.value], {pool.byte: fold(loops, so_far, least, step)})
    return pool.node.changed({pool.reduction: value})


def _chain(value: Expr) -> list[Expr]:
    return [value, *_chain(value.operands[0])] if isinstance(value, Op) else []


def _is_far_below(expr: Expr | None) -> bool:
    return isinstance(expr, Literal) and expr.value < 1e3 * _FAR_BELOW


def _always_meets(pool: _Pool, part: Part) -> bool:
    """Tells whether the margins along each axis are narrower than a dense window."""
    if not (pool.read.node.is_static and pool.source.is_static):
        return False
    sides = zip(pool.read.point, static(part.offsets), static(pool.source.shape), strict=True)
    return all(
        max(start - at.span[0], at.span[1] + 1 - start - size)
        < max([1, *(x.extent.offset for x in pool.reduction.loops if at.stride(x.var) is index(1))])
        for at, start, size in sides
    )


RULE = Rule("pool_bytes", each(_maximum_of_bytes), _among_bytes)
