"""Makes a module refuse to load on a CPU that lacks one of its features, and name that feature.

IREE's runtime checks only the architecture. So a script for the compiler's preprocessing puts an
initializer in front of the program's own, which asks the device for each feature. The runtime
learns them when it loads an executable, so a program without dispatches cannot have the check.
"""

import functools
from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, hal, transform, util

from executors.toolchain import CPU_CHECK, CPU_QUERY

_FEATURES = "--iree-llvmcpu-target-cpu-features="
_ASKED = ("--iree-llvmcpu-target-triple=x86_64", "--iree-llvmcpu-target-triple=aarch64")
"""The runtime can tell the features of these architectures."""
_SYMBOL = "tuner_cpu_check"
_FAILED_PRECONDITION = 9


def cpu_check_for(flags: Sequence[str]) -> str | None:
    """Gives the script for a build's flags, unless they have a preprocessing script already."""
    if any(CPU_CHECK.lstrip("-") in flag for flag in flags) or not any(
        f.startswith(_ASKED) for f in flags
    ):
        return None
    lists = (flag.removeprefix(_FEATURES) for flag in flags if flag.startswith(_FEATURES))
    features = [each[1:] for text in lists for each in text.split(",") if each.startswith("+")]
    return _script(tuple(sorted(features, key=lambda each: (len(each), each))))


@functools.cache
def _script(features: Sequence[str]) -> str:
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        module = ir.Module.create()
        module.operation.attributes["transform.with_named_sequence"] = ir.UnitAttr.get()
        handle, readonly = transform.AnyOpType.get(), [{"transform.readonly": ir.UnitAttr.get()}]
        with ir.InsertionPoint(module.body):
            initializer = util.InitializerOp(ir.TypeAttr.get(ir.FunctionType.get([], [])))
            initializer.attributes["sym_name"] = ir.StringAttr.get(_SYMBOL)
            main = transform.NamedSequenceOp("__transform_main", [handle], [], arg_attrs=readonly)
        with ir.InsertionPoint(initializer.regions[0].blocks.append()):
            _require(features)
            util.ReturnOp([])
        with ir.InsertionPoint(main.body):
            symbol = {"symbol": ir.FlatSymbolRefAttr.get(_SYMBOL)}
            ir.Operation.create("transform.util.import_symbol", [handle], [main.bodyTarget], symbol)
            transform.YieldOp([])
        return str(module)


def _require(features: Sequence[str]) -> None:
    """A feature that the runtime does not know passes."""
    bit, word = ir.IntegerType.get_signless(1), ir.IntegerType.get_signless(32)
    device = hal.DevicesGetOp(arith.constant(ir.IndexType.get(), 0))
    fine, failed = (arith.constant(word, code) for code in (0, _FAILED_PRECONDITION))
    for feature in features:
        attributes = {
            "category": ir.StringAttr.get(CPU_QUERY),
            "key": ir.StringAttr.get(feature),
            "default_value": ir.BoolAttr.get(True),
        }
        query = ir.Operation.create("hal.device.query", [bit, bit], [device.result], attributes)
        message = (
            f"this CPU lacks {feature}, which the module needs: export it for another --target"
        )
        status = arith.select(query.results[1], fine, failed)
        ir.Operation.create(
            "util.status.check_ok", [], [status], {"message": ir.StringAttr.get(message)}
        )
