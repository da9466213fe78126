"""The schedules that a tuned Halide pipeline is compared with, as more configs of its kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from halide_kernels.messages import GeneratorFile
from halide_kernels.needs import with_needs
from halide_kernels.space import ScheduleSpace
from search_spaces.space import Config
from tuner.kernel import CustomKernel

AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016", "Li2018")

_AUTOSCHEDULED = """
import halide as hl

def schedule(generator):
    outputs = []
    for info, shape, number in zip(generator._get_arginfos(), {shapes}, {numbers}):
        argument = getattr(generator, info.name)
        if info.kind == hl.ArgInfoKind.Scalar:
            argument.set_estimate(number)
        else:
            argument.set_estimates([(0, extent) for extent in reversed(shape)])
        outputs += [argument] * (info.dir == hl.ArgInfoDirection.Output)
    hl.load_plugin(hl.install_dir() + "/lib64/libautoschedule_{library}.so")
    parameters = hl.AutoschedulerParams("{name}", {{"parallelism": "{threads}"}})
    hl.Pipeline(outputs).apply_autoscheduler(generator.target(), parameters)
"""

_DEPTHWISE = """
import halide as hl

def schedule(generator):
    output, Tail = generator.output, hl.TailStrategy
    (c, x, y), (ci, xi, yi) = output.args(), hl.vars("ci xi yi")
    total = hl.Pipeline([output]).get_func(7)
    for step in total.rvars(0):
        total.update(0).unroll(step)
    output.{calls}
"""

DEPTHWISE_FOR_HVX = {
    "RoundUp": _DEPTHWISE.format(calls="split(y, y, yi, 4).vectorize(c, 128, Tail.RoundUp)"),
    "GuardWithIf": _DEPTHWISE.format(
        calls="tile(c, x, ci, xi, 128, 2, Tail.GuardWithIf).vectorize(ci).unroll(xi)"
    ),
}
"""Two plain schedules of the example, each with its window unrolled."""


def autoscheduled(kernel: CustomKernel, threads: int) -> dict[str, str]:
    """Gives a script for each autoscheduler, with the tuned sizes as its estimates."""
    arrays = list(map(np.asarray, kernel.samples[0]))
    shapes, numbers = [a.shape for a in arrays], [None if a.ndim else a.item() for a in arrays]
    return {
        name: _AUTOSCHEDULED.format(
            shapes=shapes, numbers=numbers, library=name.lower(), name=name, threads=threads
        )
        for name in AUTOSCHEDULERS
    }


def with_rivals(
    kernel: CustomKernel, path: Path, scripts: Mapping[str, str]
) -> tuple[CustomKernel, Sequence[Config]]:
    """Gives a kernel that also builds these scripts, and their configs."""
    assert isinstance(kernel.space, ScheduleSpace)
    file = GeneratorFile(path, Path.cwd(), kernel.name, path.read_bytes())
    build = partial(_build, kernel.build, file, kernel.space.pipeline.target, scripts)
    return replace(kernel, build=build), [Config(name, {}) for name in scripts]


def _build(
    own: Callable[[Config], bytes],
    file: GeneratorFile,
    target: str,
    scripts: Mapping[str, str],
    config: Config,
) -> bytes:
    from halide_kernels.generator import instantiate

    if config.strategy not in scripts:
        return own(config)
    (code,) = instantiate(file, target, scripts[config.strategy]).compile(target, "object")
    return with_needs(code, None)
