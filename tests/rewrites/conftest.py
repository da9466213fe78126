import pytest

from benchmarks.guessing import first_guesses
from executors.local import LocalExecutor
from executors.outcome import Status
from rewrites.options import Options
from rewrites.recipes import USUAL
from strategies.spec.writer import build_spec
from tuner.frontend.listing import list_dispatches
from tuner.frontend.program import load_program
from tuner.frontend.rewriting import flag_for, rewritten
from tuner.options.settings import ProgramOptions
from tuner.targets import resolve_target, target_flags


@pytest.fixture(scope="module")
def run_rewritten():
    """Builds a rewritten program with first guesses. Gives a result and the rules applied."""
    target = resolve_target("host", 1)

    def run(path, inputs, recipe=USUAL, strict_fp=False, result=0):
        program = load_program(ProgramOptions(path), target_flags(target), executor)
        flags = (*target_flags(target), flag_for(recipe, target))
        program = rewritten(program, flags, recipe, Options(target, strict_fp), executor, 120)
        assert not program.version.failures
        spec = build_spec(first_guesses(list_dispatches(program, flags, executor), target))
        build = executor.compile(program.source.read(), flags, spec, 120).result()
        assert build.status is Status.OK, build.diagnostics
        ran = executor.run(build.data, program.calls[0].function, list(inputs), 60).result()
        assert ran.status is Status.OK, ran.reason
        return ran.outputs[result], program.version.applied

    with LocalExecutor(threads=1) as executor:
        yield run
