"""What a strategy writes to."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen, transform
from iree.compiler.passmanager import PassManager

from dispatch_ir.graph import Dispatch, Tensor
from dispatch_ir.mlir.function import Reading, read_function
from dispatch_ir.mlir.use_def import UseDefGraph, producer
from dispatch_ir.problem import RefusedError
from strategies.script.handles import HandleBuilder
from strategies.script.injection import KERNEL_PASSES, Kernel, inject
from strategies.script.transforms import SymbolGroup, annotate, import_symbol, op_handle


class Script:
    """The named sequence of one dispatch, with the insertion point after the match.

    Attributes:
        function: A handle to the dispatch function. It must not be consumed.
    """

    def __init__(self, symbols: SymbolGroup, use_def: UseDefGraph, function: ir.Value) -> None:
        self._symbols = symbols
        self._use_def = use_def
        self.function = function

    @property
    def dispatch(self) -> Dispatch:
        """What the function computes, after the passes that the script has run."""
        return self._reading.dispatch

    @property
    def root(self) -> ir.Value:
        """A handle to the root op. Take it before rewriting the function."""
        if self._use_def.root is None:
            raise RefusedError("the dispatch has no root op")
        return HandleBuilder(self._use_def, self.function).op(self._use_def.root)

    def producer_of(self, tensor: Tensor) -> ir.Value:
        """Gives a handle to the op that makes one of the tensors of ``dispatch``."""
        return HandleBuilder(self._use_def, self.function).op(
            producer(self._reading.tensors[tensor])
        )

    def run_passes(self, *names: str) -> None:
        """Runs passes on the function, and on the script's own copy to learn what they make of it.

        Handles that were taken before become invalid.
        """
        # The sequence does not own its argument, so a second handle is given up.
        self.function = transform.CastOp(op_handle(), self.function).result
        for name in names:
            self.function = transform.ApplyRegisteredPassOp(op_handle(), self.function, name).result
        copy = self._use_def.function.clone(ip=False)
        PassManager.parse(f"func.func({','.join(names)})").run(copy.operation)
        self._use_def = UseDefGraph(copy)
        vars(self).pop("_reading", None)

    @cached_property
    def _reading(self) -> Reading:
        return read_function(self._use_def.function)

    def lower_with(self, passes: str) -> None:
        """Names the passes that take the function down to vectors and memrefs."""
        pipeline = iree_codegen.PassPipelineAttr.get(passes)
        annotate(self.function, "translation_info", iree_codegen.TranslationInfoAttr.get(pipeline))

    def add_zeroed_data(self, symbol: str, size: int) -> None:
        """Gives the executable an LLVM global of so many bytes, unless it has one of that name."""
        self._symbols.declare_zeroed(symbol, size)
        import_symbol(symbol, transform.GetParentOp(op_handle(), self.function).result)

    @contextmanager
    def kernel(self) -> Iterator[Kernel]:
        """Replaces all that the dispatch computes by the ops that the block builds.

        Example:
            >>> with script.kernel() as k:
            ...     zero = arith.constant(ir.IndexType.get(), 0)
            ...     memref.store(memref.load(k.buffers[0], [zero]), k.buffers[1], [zero])
        """
        with inject(self._symbols, self._use_def, self.function) as kernel:
            yield kernel
        self.lower_with(KERNEL_PASSES)
