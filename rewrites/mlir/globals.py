"""Reads the constant globals of a module, and writes new weights: inline, or to an archive."""

import hashlib

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, func
from iree.compiler.passmanager import PassManager

from dispatch_ir import archives
from dispatch_ir.mlir.use_def import attribute_of
from dispatch_ir.sample import Array
from rewrites.ir.evaluation import DTYPES


def array_of(data: ir.DenseElementsAttr) -> Array:
    """The bindings hand out no ``bf16``, so MLIR folds a cast to integers of the same bits."""
    kind = data.type
    if str(kind.element_type) != "bf16":
        return np.asarray(memoryview(data)).reshape(kind.shape)
    module = ir.Module.create()
    words = ir.RankedTensorType.get(kind.shape, ir.IntegerType.get_signless(16))
    with ir.InsertionPoint(module.body):
        function = func.FuncOp("words", ([], [words]))
    with ir.InsertionPoint(block := function.add_entry_block()):
        func.ReturnOp([arith.bitcast(words, arith.ConstantOp(kind, data).result)])
    PassManager.parse("builtin.module(canonicalize)").run(module.operation)
    return np.array(array_of(block.operations[0].attributes["value"]).view(DTYPES["bf16"]))


def _words(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype == DTYPES["bf16"] else array


class Constants:
    """The weights of one version of a module.

    Args:
        parameters: Those of the module's archives. With ``None``, all weights are inline.

    Attributes:
        archived: What the version's own archive has to hold, by key.
    """

    def __init__(
        self, module: ir.Module, stem: str, parameters: archives.Parameters | None
    ) -> None:
        self._module, self._stem, self._parameters = module, stem, parameters
        self._globals = {
            op.attributes["sym_name"].value: op
            for op in module.body
            if op.operation.name == "util.global"
            and "initial_value" in op.attributes
            and "is_mutable" not in op.attributes
        }
        self.archived: dict[str, Array] = {}

    def read(self, load: ir.Operation) -> Array | None:
        """Gives the data that a load of a global gets, if that is constant."""
        if (op := self._globals.get(load.attributes["global"].value)) is None:
            return None
        kind, value = load.result.type, attribute_of(op, "initial_value")
        if isinstance(value, ir.DenseElementsAttr) and not value.is_splat:
            return array_of(value)
        if (name := archives.parameter_of(op)) and self._parameters and name in self._parameters:
            data = self._parameters[name].view(DTYPES[str(kind.element_type)])
            return np.asarray(data).reshape(kind.shape)
        return None

    def write(self, array: Array, kind: ir.Type) -> ir.Value:
        """Equal weights share a key, whichever function has them."""
        if self._parameters is None or array.nbytes < archives.LEAST_BYTES:
            return arith.ConstantOp(
                kind, ir.DenseElementsAttr.get(_words(array), type=kind.element_type)
            ).result
        digest = hashlib.sha256(array.reshape(-1).view(np.uint8).data)
        digest.update(str(kind).encode())
        key = digest.hexdigest()[:24]
        if self.archived.setdefault(key, array) is array:
            with ir.InsertionPoint.at_block_begin(self._module.body):
                archives.declare_parameter(f"{self._stem}_{key}", key, kind)
        return archives.load_global(f"{self._stem}_{key}", kind)

    def keep(self, load: ir.Operation) -> None:
        """Carries over a weight of the tuner's own archive that is still loaded as it was."""
        op = self._globals.get(load.attributes["global"].value)
        name = archives.parameter_of(op) if op is not None else None
        if name and name[0] == archives.OWN_SCOPE and self._parameters:
            self.archived[name[1]] = self._parameters[name]
