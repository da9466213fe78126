"""Short builders for the transform ops that scripts and matchers are made of.

Each adds ops at the current insertion point. A check fails silenceably.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from iree.compiler import ir
from iree.compiler.dialects import transform, util
from iree.compiler.dialects.transform import structured

from search_spaces.kernel import CACHE_LINE

PROPAGATE = transform.FailurePropagationMode.Propagate
SUPPRESS = transform.FailurePropagationMode.Suppress


def op_handle() -> ir.Type:
    """The type of a handle to any ops."""
    return transform.AnyOpType.get()


def value_handle() -> ir.Type:
    """The type of a handle to any values."""
    return transform.AnyValueType.get()


def find(scope: ir.Value, *names: str) -> ir.Value:
    """Finds the ops with one of some names, in the order in which they end."""
    return structured.MatchOp(op_handle(), scope, ops=list(names)).result


def split(handle: ir.Value, count: int) -> list[ir.Value]:
    """Checks that a handle has ``count`` ops, and gives a handle to each."""
    types = [op_handle()] * count
    return list(transform.SplitHandleOp(types, handle, pass_through_empty_handle=False).results)


def merge(handles: Sequence[ir.Value], *, distinct: bool = False) -> ir.Value:
    """Joins handles of one type, in order."""
    return transform.MergeHandlesOp(list(handles), deduplicate=distinct).result


def definer(value: ir.Value) -> ir.Value:
    """Checks that values are results, and gives their ops."""
    return transform.GetDefiningOp(op_handle(), value).result


def expect_count(handle: ir.Value, count: int) -> None:
    """Checks how many ops or values a handle has."""
    i64 = ir.IntegerType.get_signless(64)
    number = transform.ParamType.get(i64)
    actual = transform.NumAssociationsOp(number, handle).result
    expected = transform.ParamConstantOp(number, ir.IntegerAttr.get(i64, count)).result
    transform.MatchParamCmpIOp(actual, expected, transform.MatchCmpIPredicate.eq)


def annotate(handle: ir.Value, name: str, attribute: ir.Attribute) -> None:
    """Sets an attribute on ops."""
    param = transform.ParamConstantOp(transform.AnyParamType.get(), attribute)
    transform.AnnotateOp(handle, name, param=param.result)


@contextmanager
def attempt(function: ir.Value) -> Iterator[ir.Value]:
    """Runs the ops of the block up to the first failed check, and carries on after the block.

    Yields:
        A handle for use after the block: ``function`` if no check failed, else empty.
    """
    outer = transform.SequenceOp(SUPPRESS, [op_handle()], function)
    with ir.InsertionPoint(outer.body):
        inner = transform.SequenceOp(PROPAGATE, [op_handle()], function)
        transform.YieldOp([inner.result])
    with ir.InsertionPoint(inner.body):
        yield outer.result
        transform.YieldOp([function])


@contextmanager
def if_any(handle: ir.Value) -> Iterator[ir.Value]:
    """Runs the ops of the block for each op of a handle, and so not at all if it is empty."""
    each = transform.ForeachOp([], [handle])
    with ir.InsertionPoint(each.body):
        yield each.bodyTargets[0]
        transform.YieldOp([])


def inline(
    helper: str,
    at: ir.Value,
    *,
    inputs: Sequence[ir.Value] = (),
    replacing: Sequence[ir.Value] = (),
    after: bool = False,
) -> None:
    """Copies the body of one of the spec's functions before or after the op ``at``.

    Its arguments become ``inputs``, and its results take over all uses of ``replacing``.
    """
    symbol = {"symbol": ir.FlatSymbolRefAttr.get(helper)}
    lookup = "transform.util.lookup_nearest_symbol_from_self"
    function = ir.Operation.create(lookup, [op_handle()], attributes=symbol).result
    groups = [[at], *([merge(group)] if group else [] for group in (inputs, replacing)), [function]]
    attributes = {
        "inline_call": ir.UnitAttr.get(),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(group) for group in groups]),
    }
    if after:
        attributes["insert_after"] = ir.UnitAttr.get()
    operands = [handle for group in groups for handle in group]
    call = ir.Operation.create("transform.util.cast_and_call", [], operands, attributes, regions=1)
    if inputs:
        with ir.InsertionPoint(call.regions[0].blocks.append()):
            ir.Operation.create("transform.type_conversion.tensor.cast_shape_dynamic_dims")


def import_symbol(name: str, module: ir.Value) -> None:
    """Copies one of the spec's symbols into a module that does not have it yet."""
    attributes = {"symbol": ir.FlatSymbolRefAttr.get(name), "if_undefined": ir.UnitAttr.get()}
    ir.Operation.create("transform.util.import_symbol", [op_handle()], [module], attributes)


class SymbolGroup:
    """Appends sequences and helper functions to a spec, under names with a common stem."""

    def __init__(self, module: ir.Module, stem: str) -> None:
        self._module = module
        self._stem = stem

    def name(self, role: str) -> str:
        """Gives the symbol of the op with some role."""
        return f"{self._stem}.{role}" if role else self._stem

    def declare_zeroed(self, symbol: str, size: int) -> None:
        """Adds an array of zero bytes that starts on a cache line. All sections share it."""
        if symbol in ir.SymbolTable(self._module.operation):
            return
        attributes = {
            "sym_name": ir.StringAttr.get(symbol),
            "global_type": ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{size} x i8>")),
            "linkage": ir.Attribute.parse("#llvm.linkage<internal>"),
            "value": ir.Attribute.parse("#llvm.zero"),
            "alignment": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), CACHE_LINE),
        }
        with ir.InsertionPoint(self._module.body):
            ir.Operation.create("llvm.mlir.global", attributes=attributes, regions=1)

    @contextmanager
    def sequence(self, role: str, *, results: int = 0) -> Iterator[ir.Value]:
        """Builds a named sequence. Yields its one argument, a function that it does not consume."""
        with ir.InsertionPoint(self._module.body):
            sequence = transform.NamedSequenceOp(
                self.name(role),
                [op_handle()],
                [op_handle()] * results,
                arg_attrs=[{"transform.readonly": ir.UnitAttr.get()}],
            )
        with ir.InsertionPoint(sequence.body):
            yield sequence.bodyTarget

    @contextmanager
    def helper(
        self, role: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type] = ()
    ) -> Iterator[list[ir.Value]]:
        """Builds a function for ``transforms.inline``, and yields its arguments.

        The block must end with a ``util.ReturnOp``.
        """
        signature = ir.TypeAttr.get(ir.FunctionType.get(list(inputs), list(results)))
        with ir.InsertionPoint(self._module.body):
            function = util.FuncOp(self.name(role), signature, sym_visibility="private")
        block = function.regions[0].blocks.append(*inputs)
        with ir.InsertionPoint(block):
            yield list(block.arguments)
