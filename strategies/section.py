"""The symbols that one dispatch adds to a spec."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from iree.compiler import ir
from iree.compiler.dialects import transform, util

from search_spaces.nests.sizes import CACHE_LINE
from strategies.transforms import op_handle


class Section:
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
