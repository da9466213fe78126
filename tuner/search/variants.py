"""The program-level flags that are searched, and when each is worth its compile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatch_ir.elements import bits, is_float
from dispatch_ir.families.summary import Family, Summary

_DATA_TILING = "--iree-opt-data-tiling"
_FUSION = "--iree-dispatch-creation-enable-aggressive-fusion"
_PAD_FUSION = "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops"
_MICROKERNELS = "--iree-vmvx-enable-microkernels"
_O3 = (
    "--iree-global-optimization-opt-level=O3",
    "--iree-dispatch-creation-opt-level=O3",
    "--iree-opt-strip-assertions=false",
)
"""The stages of ``--iree-opt-level=O3`` that change neither numerics nor run-time checks."""

_FORMING = ("data-tiling", "aggressive-fusion", "fuse-padding", "preprocessing")
"""A flag with one of these in its name decides how dispatches are formed, not how they compile."""

_LLVM_PASSES = ("loop-vectorization", "slp-vectorization", "loop-unrolling", "loop-interleaving")
_OPTIONAL_WORK = ("iree-llvmcpu-debug-symbols", "verify")
_CONTRACTIONS = (Family.MATMUL, Family.BATCH_MATMUL)
_WINDOWS = (Family.CONV, Family.DEPTHWISE, Family.POOLING)


@dataclass(frozen=True)
class ProgramFeatures:
    """What a program is made of under IREE's default flags.

    Attributes:
        summaries: Of the dispatches that could be read.
        dispatches: How many dispatch functions it has.
    """

    summaries: Sequence[Summary]
    dispatches: int
    strict_fp: bool
    is_vmvx: bool = False

    def has(self, families: Sequence[Family]) -> bool:
        return any(each.family in families for each in self.summaries)


@dataclass(frozen=True)
class Variant:
    """Flags that change which dispatches a program has, or how all of them compile.

    Attributes:
        is_rewritten: Whether the flags select a version of the program that rules have made.
        is_approximate: Whether some of its layers may have less precision.
    """

    name: str
    flags: tuple[str, ...]
    is_applicable: Callable[[ProgramFeatures], bool] = lambda _: True
    is_rewritten: bool = False
    is_approximate: bool = False


def _may_tile_data(features: ProgramFeatures) -> bool:
    """Microkernels sum narrow floats in pairs or in a wider type, which strict sums forbid."""
    elements = [
        e for each in features.summaries if each.family in _CONTRACTIONS for e in each.elements
    ]
    return not (features.strict_fp and any(is_float(each) and bits(each) < 32 for each in elements))


def _may_fuse(features: ProgramFeatures) -> bool:
    return features.dispatches > 1


def _may_fuse_pads(features: ProgramFeatures) -> bool:
    return _may_fuse(features) and features.has(_WINDOWS)


def _may_tile_for_vmvx(features: ProgramFeatures) -> bool:
    return features.is_vmvx and features.has(_CONTRACTIONS) and _may_tile_data(features)


PLAIN = Variant("default", ())
DATA_TILED = Variant("data tiling", (_DATA_TILING,), _may_tile_data)
STOCK = (PLAIN, DATA_TILED)
"""The builds that an export must not lose to."""

_OTHERS = (
    # Packs operands in dispatches of their own, and multiplies them with microkernels.
    DATA_TILED,
    # Has VMVX's interpreter call native loops, of which the one for matmuls needs tiled data.
    Variant("microkernels", (_MICROKERNELS,), lambda features: features.is_vmvx),
    Variant("data tiling and microkernels", (_DATA_TILING, _MICROKERNELS), _may_tile_for_vmvx),
    # Fuses dequantization and gathers into matvecs, and the stages of a normalization into one.
    Variant("fusion", (_FUSION,), _may_fuse),
    # Saves the fill and the copy that pad the input of a convolution.
    Variant("pad fusion", (_PAD_FUSION,), _may_fuse_pads),
)


def variants_for(features: ProgramFeatures, user_flags: Sequence[str]) -> list[Variant]:
    """Lists the variants to try beside the plain one, leaving the user's own choices alone."""
    decided = _topics(user_flags) | {flag.partition("=")[0] for flag in user_flags}
    free = (each for each in _OTHERS if decided.isdisjoint({*_topics(each.flags), *each.flags}))
    return [each for each in free if each.is_applicable(features)]


def allows_rewrites(user_flags: Sequence[str]) -> bool:
    """A version is selected by the preprocessing pipeline, of which there is only one."""
    return _topics(user_flags).isdisjoint(("preprocessing",))


def llvm_flags(user_flags: Sequence[str]) -> tuple[str, ...]:
    """Turns on the LLVM passes that IREE leaves off. They help code that IREE leaves scalar."""
    free = (name for name in _LLVM_PASSES if not any(name in flag for flag in user_flags))
    return tuple(f"--iree-llvmcpu-{name}" for name in free)


def codegen_flags(user_flags: Sequence[str]) -> tuple[str, ...]:
    """Keeps the flags that may change the code of a given dispatch."""
    kept = (flag for flag in user_flags if flag not in _O3)
    return tuple(flag for flag in kept if not _topics([flag]))


def fast_compile_flags(user_flags: Sequence[str]) -> tuple[str, ...]:
    """Gives the flags that shorten a compile and change no code, unless the user has set them."""
    taken = {flag.lstrip("-").partition("=")[0] for flag in user_flags}
    return tuple(f"--{name}=false" for name in _OPTIONAL_WORK if name not in taken)


def _topics(flags: Sequence[str]) -> set[str]:
    return {topic for topic in _FORMING for flag in flags if topic in flag.partition("=")[0]}
