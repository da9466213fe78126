"""The build and the reference of a generator. Each trial's children import this, so it is light."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dispatch_ir.sample import Array
from dispatch_ir.target import HEXAGON
from halide_kernels.calling import HostFunction, Port
from halide_kernels.messages import GeneratorFile
from halide_kernels.needs import Need, with_needs
from halide_kernels.space import ScheduleSpace
from search_spaces.space import DEFAULT, Config

_HVX_BITS = 1024


@dataclass(frozen=True)
class Scripts:
    """The schedules of a space's configs, and those of its rivals by their names."""

    space: ScheduleSpace
    rivals: Mapping[str, str]

    def of(self, config: Config) -> tuple[str, Sequence[Need] | None]:
        """Gives the text, and what it needs of the sizes if that is known."""
        if config.strategy in self.rivals:
            return self.rivals[config.strategy], None
        script = self.space.script(config)
        return script.text(), script.needs


def build(file: GeneratorFile, scripts: Scripts, config: Config) -> bytes:
    """Compiles the generator as it is, or under the very script that would be exported."""
    from halide_kernels.generator import instantiate

    text, needs = (None, None) if config == DEFAULT else scripts.of(config)
    target = scripts.space.pipeline.target
    is_doubted = text and target.startswith(HEXAGON)
    kinds = ("object", "llvm_assembly") if is_doubted else ("object",)
    code, *assembly = instantiate(file, target, text).compile(target, *kinds)
    _refuse_short_masked_stores(b"".join(assembly))
    return with_needs(code, needs)


def _refuse_short_masked_stores(assembly: bytes) -> None:
    """LLVM does those lane by lane, and may read the mask as if HVX kept one bit for each lane.

    It keeps one for each byte of a whole vector, so lanes beyond the tail are then written too.
    No check of outputs is sure to see that.
    """
    for lanes, bits in re.findall(rb"masked\.store\.v(\d+)[if](\d+)", assembly):
        if int(lanes) * int(bits) < _HVX_BITS:
            raise ValueError(f"LLVM miscompiles masked stores of {int(lanes)} lanes for HVX")


@dataclass(frozen=True)
class Reference:
    """The unscheduled pipeline of any target, compiled for the machine that it is called on."""

    file: GeneratorFile
    target: str
    script: str
    arguments: Sequence[Port]

    def __call__(self, *arrays: Array) -> None:
        _reference_function(self)(*arrays)


@functools.cache
def _reference_function(reference: Reference) -> HostFunction:
    from halide_kernels.generator import host_like, instantiate

    instance = instantiate(reference.file, reference.target, reference.script)
    (code,) = instance.compile(host_like(reference.target), "object")
    return HostFunction(reference.arguments, 1, code)
