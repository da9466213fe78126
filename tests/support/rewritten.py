"""Builds a rewritten program from first guesses, as a job would but with no trial."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from executors.outcome import Status
from rewrites.options import Options
from rewrites.recipes import USUAL
from search_spaces.registry import spaces_for
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec
from tuner.frontend.listing import list_dispatches
from tuner.frontend.program import load_program
from tuner.frontend.rewriting import flag_for, rewritten
from tuner.options.settings import ProgramOptions
from tuner.targets import resolve_target, target_flags
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import prepare_tasks


@dataclass
class Built:
    """``guesses`` has the config of each task of ``tasks`` that a space covers."""

    executor: object
    program: object
    module: object
    tasks: list
    guesses: dict

    @property
    def applied(self):
        return set(self.program.version.applied)

    @property
    def strategies(self):
        return sorted(config.strategy for config in self.guesses.values())

    def __call__(self, *inputs):
        ran = self.executor.run(
            self.module, self.program.calls[0].function, list(inputs), 60
        ).result()
        assert ran.status is Status.OK, ran.reason
        return ran.outputs


def build_rewritten(
    executor,
    path: Path,
    *calls,
    recipe=USUAL,
    strict_fp=False,
    is_tuned=True,
    wanted="",
    rewritten_for=None,
    is_outline=True,
    **options,
):
    """Each call is a list of arrays. Unless it ``is_tuned``, IREE lowers each dispatch.

    Each site that has the option ``wanted`` takes it. The rules may be told of another CPU.
    """
    target, texts = resolve_target("host", 1), []
    for number, inputs in enumerate(calls):
        files = [path.with_name(f"input{number}_{at}.npy") for at in range(len(inputs))]
        for file, array in zip(files, inputs, strict=True):
            np.save(file, array)
        texts.append(" ".join(f"@{file}" for file in files))
    source = ProgramOptions(path, calls=tuple(texts), **options)
    program = load_program(source, target_flags(target), executor)
    flags = (*target_flags(target), flag_for(recipe, target))
    rewrite = partial(rewritten, program, flags, recipe, executor=executor, timeout=120)
    program = rewrite(Options(rewritten_for or target, strict_fp))
    if picks := {x.key: wanted for x in program.version.choices if wanted in x.options}:
        program = rewrite(Options(rewritten_for or target, strict_fp, picks))
    assert not program.version.failures
    listing = list_dispatches(program, flags, executor)
    arguments = choose_arguments(listing)
    tasks = prepare_tasks(
        listing, arguments, target, executor, strict_fp=strict_fp, is_outline=is_outline
    )
    spaces = {each: spaces_for(each.task.problem) for each in tasks if each.task and is_tuned}
    guesses = {each: found[0].seeds()[0] for each, found in spaces.items() if found}
    spec = build_spec([Assignment(x.entry.site, x.task.problem, guesses[x]) for x in guesses])
    rest = "--compile-from=executable-sources"
    build = executor.compile(listing.sources, (*flags, rest), spec, 120).result()
    assert build.status is Status.OK, build.diagnostics
    return Built(executor, program, build.data, tasks, guesses)
