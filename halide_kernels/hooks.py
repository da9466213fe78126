"""The build and the reference of a generator. Each trial's children import this, so it is light."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from dispatch_ir.sample import Array
from halide_kernels.calling import HostFunction, Port
from halide_kernels.messages import GeneratorFile
from halide_kernels.needs import with_needs
from halide_kernels.space import ScheduleSpace
from search_spaces.space import DEFAULT, Config


def build(file: GeneratorFile, space: ScheduleSpace, config: Config) -> bytes:
    """Compiles the generator as it is, or under the very script that would be exported."""
    from halide_kernels.generator import instantiate

    script, target = None if config == DEFAULT else space.script(config), space.pipeline.target
    (code,) = instantiate(file, target, script.text() if script else None).compile(target, "object")
    return with_needs(code, script.needs if script else None)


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
