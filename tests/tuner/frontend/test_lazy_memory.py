"""Commands that run late, or never, leave what running all of them in order would."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tuner.tracing.memory import Command, LazyMemory

PLACES = st.tuples(st.integers(0, 1), st.integers(0, 12))


@given(st.lists(st.tuples(PLACES, PLACES, st.integers(0, 8), st.booleans()), max_size=20))
def test_reads_are_those_of_eager_commands(steps):
    memory = LazyMemory(math.inf)
    lazy, eager = ([np.arange(20, dtype=np.uint8) * n for n in (1, 3)] for _ in range(2))
    for (source, start), (target, place), length, reads in steps:
        operand = memory.snapshot(lazy[source][start:][:length])
        command = Command([operand], lambda data: [data[0] + 1])
        memory.issue(command, [lazy[target][place:][:length]])
        eager[target][place:][:length] = eager[source][start:][:length] + 1
        if reads:
            assert memory.read(lazy[source][start:]).tolist() == eager[source][start:].tolist()
    assert [memory.read(each).tolist() for each in lazy] == [each.tolist() for each in eager]


def test_a_read_runs_only_what_it_depends_on():
    memory, buffer, ran = LazyMemory(math.inf), np.zeros(8, np.uint8), []
    for name, start in ("overwritten", 0), ("beside", 4), ("needed", 0):
        command = Command((), lambda _, name=name: ran.append(name) or [np.ones(4, np.uint8)])
        memory.issue(command, [buffer[start:][:4]])
    assert (memory.read(buffer[:2]).tolist(), ran) == ([1, 1], ["needed"])
