"""The slow steps of reading a program, each done once for all runs that have its inputs."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from pydantic import TypeAdapter

from executors.bundle import Archive
from rewrites.options import Options
from rewrites.recipes import Recipe
from tuner.cache import CacheEntry
from tuner.frontend.program import Program, Version
from tuner.frontend.rewriting import rewritten
from tuner.session import Session

_VERSION = TypeAdapter(Version)


def rewritten_program(session: Session, flags: Sequence[str], recipe: Recipe) -> Program:
    """Gives what ``rewritten`` does. Rules compute on the weights, so those are part of the key."""
    program, options = session.program, Options(session.target, session.source.strict_fp)
    archives = program.archives or ()
    calls = [(call.function, call.spellings) for call in program.calls]
    weights = [(each.scope, each.data.digest) for each in archives]
    key = program.source.digest, weights, program.archives is None, calls, tuple(flags), recipe
    entry = CacheEntry("rewritten", *key, asdict(session.target), session.source.strict_fp)
    if kept := entry.read():
        (version, seconds, scopes), (module, *own) = kept.facts, kept.files
        archives = (*(each for each in archives if each.path), *map(Archive, scopes, own))
        return replace(
            program,
            module=module,
            source=module,
            is_converted=True,
            reading_seconds=seconds,
            archives=None if program.archives is None else archives,
            version=_VERSION.validate_python(version),
        )
    made = rewritten(program, flags, recipe, options, session.executor, session.patience)
    assert made.version
    written = [each for each in made.archives or () if not each.path]
    version = _VERSION.dump_python(made.version, mode="json")
    facts = version, made.reading_seconds, [each.scope for each in written]
    entry.write(facts, [made.module, *(each.data for each in written)])
    return made
