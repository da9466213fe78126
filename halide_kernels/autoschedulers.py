"""Halide's autoschedulers, as the scripts that are raced and that may be exported."""

from collections.abc import Sequence

from dispatch_ir.sample import Array
from halide_kernels.messages import Samples
from halide_kernels.pipeline import FuncGraph
from halide_kernels.script import member

AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016", "Li2018")

_SCRIPT = '''"""Has {name} schedule the generator {generator}, for {target}."""

from pathlib import Path

import halide as hl


def schedule(generator):
    """Call it at the end of generate(), as schedule(self)."""
{estimates}
    plugin = next(Path(hl.install_dir()).glob("lib*/*autoschedule_{library}.*"))
    hl.load_plugin(str(plugin))
    parameters = hl.AutoschedulerParams("{name}", {{"parallelism": "{threads}"}})
    hl.Pipeline([{outputs}]).apply_autoscheduler(generator.target(), parameters)
'''


def scripts_for(pipeline: FuncGraph, samples: Samples, threads: int) -> dict[str, str]:
    """Gives each one's script by its name. The tuned sizes are its estimates."""
    outputs = sorted(each.output for each in pipeline.functions if each.is_output)
    inputs = list(enumerate(each.name for each in samples.arguments[: -samples.outputs]))
    estimates = "\n".join(
        f"    {member(name)}.{_estimate(samples.arrays[0][at], samples.arguments[at].mins)}"
        for at, name in [*inputs, *zip(outputs, pipeline.outputs, strict=True)]
    )
    facts = {"generator": pipeline.name, "target": pipeline.target, "threads": threads}
    facts |= {"estimates": estimates, "outputs": ", ".join(map(member, pipeline.outputs))}
    return {
        name: _SCRIPT.format(name=name, library=name.lower(), **facts) for name in AUTOSCHEDULERS
    }


def _estimate(array: Array, mins: Sequence[int] | None) -> str:
    if mins is None:
        return f"set_estimate({array.item()})"
    return f"set_estimates({list(zip(mins, reversed(array.shape), strict=True))})"
