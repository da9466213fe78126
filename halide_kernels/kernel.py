"""Puts a generator's space, builds and reference together, as any user of the seam would."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from dispatch_ir.target import HEXAGON, NATIVE, Target
from executors.processes.host import Host
from executors.processes.supervisor import ChildError, ChildTimeoutError, ResourceLimits
from halide_kernels import hexagon, needs
from halide_kernels.autoschedulers import scripts_for
from halide_kernels.calling import HostFunction
from halide_kernels.hooks import Reference, Scripts, build
from halide_kernels.messages import GeneratorFacts, GeneratorFile
from halide_kernels.space import ScheduleSpace
from search_spaces.space import DEFAULT
from tuner.errors import InputError, TunerError
from tuner.frontend.limits import first_bytes
from tuner.kernel import CustomKernel
from tuner.options.settings import ProgramOptions
from tuner.targets import resolve_target, unsupported_here

SCHEDULE = "schedule.py"
MOST_BYTES = 16 << 20
_LEAST_SECONDS = 45.0
"""The first job on a machine also builds Halide's runtime, and that of the emulator."""


def kernel_of(source: ProgramOptions, target: Target, timeout: float) -> CustomKernel:
    """See ``tuner.generators.read_generator``."""
    if len(text := first_bytes(source.path, MOST_BYTES + 1)) > MOST_BYTES:
        raise InputError(f"{source.path} is larger than the limit of {MOST_BYTES >> 20} MiB")
    file = GeneratorFile(source.path, Path.cwd(), source.function, text, source.flags)
    is_hexagon, host = target.architecture == HEXAGON, resolve_target("host")
    if is_hexagon and (unsupported := unsupported_here(target)):
        raise InputError(f"this machine cannot run target {target.name}: {unsupported}")
    if not is_hexagon and (target.measure, target.cpu) != (NATIVE, host.cpu):
        raise InputError(f"Halide is not tuned for {target.name}: use host or hexagon-hvx128")
    reading = _read(
        file, hexagon.TARGET if is_hexagon else None, source, max(timeout, _LEAST_SECONDS)
    )
    pipeline, arguments = reading.pipeline, reading.samples.arguments
    space, outputs = ScheduleSpace(pipeline, target, source.strict_fp), reading.samples.outputs
    loader: Callable[[bytes], Callable[..., object]] = (
        partial(hexagon.HexagonFunction, arguments, outputs)
        if is_hexagon
        else partial(HostFunction, arguments, target.threads)
    )
    scripts = Scripts(space, scripts_for(pipeline, reading.samples, target.threads))
    return CustomKernel(
        name=pipeline.name,
        space=space,
        build=partial(build, file, scripts),
        rivals=tuple(scripts.rivals),
        load=partial(needs.load, loader),
        reference=Reference(file, pipeline.target, reading.reference, arguments),
        samples=reading.samples.arrays,
        outputs=outputs,
        export=lambda config: {} if config == DEFAULT else {SCHEDULE: scripts.of(config)[0]},
        signature=reading.algorithm,
        version=f"{_own_digest()} {reading.own_schedule}",
        packages=("halide",),
        tolerance=reading.samples.rounding.tolerance,
        integer_slack=reading.samples.rounding.integer_slack,
    )


def _read(
    file: GeneratorFile, target: str | None, source: ProgramOptions, timeout: float
) -> GeneratorFacts:
    with closing(Host(preload=[])) as host, host.worker(ResourceLimits.of_machine()) as worker:
        try:
            return worker.call(_read_here, file, target, source, timeout=timeout)
        except ChildTimeoutError as error:
            raise TunerError(
                f"running {file.path} unscheduled was {error}: give smaller sizes or more time"
            ) from None
        except ChildError as error:
            raise InputError(str(error)) from None


def _read_here(file: GeneratorFile, target: str | None, source: ProgramOptions) -> GeneratorFacts:
    from halide_kernels.reading import read

    if target:
        hexagon.support()
    return read(file, target, source.strict_fp, source.inputs, source.seed)


def _own_digest() -> str:
    """Digests the source that decides which code a config comes to."""
    texts = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(texts)).hexdigest()
