"""What goes into a store comes out again, once, whatever happens to the writers."""

import subprocess
import sys
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import Engine, event

from executors.outcome import KILLED, Outcome, Status
from results.query import best
from results.records import Attempt, BuildRecord, Race, Trial
from results.store import Store, schema
from search_spaces.space import Config
from tests.support.records import TARGET, WORKLOAD, matmul, run_job, tiled, timed, verdict

words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
costs = st.none() | st.floats(0, 1e12)
outcomes = st.builds(
    Outcome, st.sampled_from(Status), words, costs, costs, costs, st.integers(0, 2**40), words
)
knobs = st.dictionaries(words, st.booleans() | st.integers() | words, max_size=4)
races = st.none() | st.builds(Race, st.booleans(), costs, costs, st.floats(0, 4e9))
trials = st.builds(Trial, st.builds(Config, words, knobs), outcomes, race=races)
scalars = st.lists(st.integers() | st.floats(allow_nan=False), max_size=3).map(tuple)

WRITER = """
import sys
from results.store import Store
from tests.support.records import matmul, tiled, timed
print("ready", flush=True)
input()
with Store(sys.argv[1], create=True) as store:
    for tile in range(int(sys.argv[2])):
        print(int(store.add_trial(matmul(8, 8, 8), timed(tiled(tile), 1.0))), flush=True)
"""


def start_writers(count, db, trials, root):
    command = [sys.executable, "-c", WRITER, db, str(trials)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    writers = [subprocess.Popen(command, cwd=root, **pipes) for _ in range(count)]
    assert all(writer.stdout.readline() == b"ready\n" for writer in writers)
    for writer in writers:
        writer.stdin.write(b"\n")
    return writers


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(trial=trials, values=scalars, flags=st.lists(words, max_size=2).map(tuple))
def test_records_survive_a_round_trip(store, trial, values, flags):
    job = store.start_job(replace(WORKLOAD, flags=flags))
    subject = replace(matmul(4, 5, 6), signature=job.id, scalars=values, flags=flags)
    trial = replace(trial, job=job.id)
    assert store.add_trial(subject, trial)
    assert repr(store.trials(subject)) == repr([trial])
    assert store.subjects(job) == [subject]


def test_migrations_give_the_declared_schema(store):
    with store.database.reading() as connection:
        options = {"version_table": schema.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == schema.REVISIONS[-1]
        assert compare_metadata(context, schema.metadata) == []


def test_a_config_is_stored_once_unless_the_new_outcome_says_more(store):
    subject = matmul(8, 8, 8)
    statuses = ["compile_timeout", "ok", "ok", "run_timeout", "wrong_result", "ok"]
    added = [store.add_trial(subject, Trial(tiled(1), Outcome(Status(each)))) for each in statuses]
    assert added == [True, True, False, False, True, False]
    assert [each.outcome.status for each in store.trials(subject)] == [Status.WRONG_RESULT]


def test_any_outcome_replaces_a_kill_and_a_kill_replaces_none(store):
    subject, killed = matmul(8, 8, 8), Outcome(Status.COMPILE_ERROR, f"the compiler {KILLED}")
    outcomes = [killed, Outcome(Status.COMPILE_TIMEOUT), killed]
    added = [store.add_trial(subject, Trial(tiled(1), each)) for each in outcomes]
    assert added == [True, True, False]


def made_by(generator, status, digest, time):
    outcome = Outcome(Status(status), cost=1.0, code_digest=digest)
    return Trial(tiled(1), outcome, time=time, generator=generator)


def test_a_later_trial_of_another_generator_replaces_any(store):
    subject = matmul(8, 8, 8)
    trials = [
        made_by("", "wrong_result", "a", 1),
        made_by("new", "ok", "b", 3),
        made_by("", "wrong_result", "a", 2),
        made_by("newer", "compile_timeout", None, 4),
    ]
    assert [store.add_trial(subject, each) for each in trials] == [True, True, False, True]
    assert store.trials(subject) == trials[-1:]


@pytest.mark.parametrize(
    ("old", "new", "counts"), [("a", "a", True), ("a", "b", False), (None, None, False)]
)
def test_a_race_counts_only_for_the_code_that_ran_it(store, tmp_path, old, new, counts):
    subject, race = matmul(8, 8, 8), Race(True, 0.5, 2.0)
    store.add_trial(subject, made_by("old", "ok", old, 1))
    store.add_race(subject, tiled(1), race)
    with Store(tmp_path / "other.db", create=True) as other:
        other.add_trial(subject, made_by("new", "ok", new, 2))
        assert [other.merge(store), store.merge(other)] == [0, 1]
        for each in (store, other):
            assert [trial.race for trial in each.trials(subject)] == [race if counts else None]
            assert best(each, subject).confirmed == counts


def test_a_store_of_version_1_is_migrated_with_its_races(store, db):
    subject, race = run_job(store), Race(True, 0.5, 2.0)
    store.add_trial(subject, made_by("", "ok", "a", 1))
    store.add_race(subject, tiled(1), race)
    before = store.trials(subject), store.jobs()
    with store.database.writing() as connection:
        connection.exec_driver_sql("DROP TABLE attempts")
        connection.exec_driver_sql("ALTER TABLE targets DROP COLUMN worker_memory_bytes")
        connection.exec_driver_sql("ALTER TABLE targets DROP COLUMN disabled")
        of_choices = (
            ("choices", name) for name in ("guessed", "layers", "share", "roofline_share")
        )
        for table, column in (("trials", "generator"), ("races", "code"), *of_choices):
            connection.exec_driver_sql(f"ALTER TABLE {table} DROP COLUMN {column}")
        connection.exec_driver_sql("UPDATE tuner_version SET version_num = '1'")
    with Store(db) as migrated:
        assert (migrated.trials(subject), migrated.jobs()) == before


def test_an_attempt_keeps_its_latest_state(store):
    attempt = Attempt("request")
    ended = replace(attempt, seconds=9.0, exported="digest")
    for each in (attempt, ended, replace(attempt, seconds=4.0), Attempt("another")):
        store.add_attempt(each)
    assert store.attempts("request") == [ended]


def test_trials_are_shared_only_between_equal_subjects(store):
    subject = matmul(8, 8, 8)
    store.add_trial(subject, timed(tiled(1), 1.0))
    assert store.trials(replace(subject, target=replace(TARGET, name="renamed")))
    for change in (
        {"flags": ("--iree-llvmcpu-enable-ukernels=none",)},
        {"strict_fp": True},
        {"iree_version": "3.0.0"},
        {"scalars": (7,)},
        {"target": replace(TARGET, threads=2)},
    ):
        assert store.trials(replace(subject, **change)) == []


def test_a_tools_raw_bytes_do_not_stop_a_trial_from_being_stored(store):
    outcome = Outcome(Status.RUN_ERROR, "nul \0 and \udcff")
    store.add_trial(matmul(1, 1, 1), Trial(tiled(1), outcome))
    assert store.trials(matmul(1, 1, 1))[0].outcome.reason == "nul ? and ?"


def test_a_later_job_finds_the_verdict_and_the_builds(store):
    subject = run_job(store)
    slow = BuildRecord(("--slow",), Outcome(Status.COMPILE_TIMEOUT, compile_seconds=9.0))
    store.add_build(WORKLOAD, slow)
    renamed = replace(WORKLOAD, name="moved.mlir")
    store.start_job(renamed)
    assert store.verdict(renamed) == verdict(subject, "dispatch_0")
    assert store.builds(renamed) == [slow]
    assert store.verdict(replace(WORKLOAD, inputs=("9x3xf32",))) is None
    assert store.targets() == [TARGET]


def test_merging_copies_everything_and_is_idempotent(store, tmp_path):
    with Store(tmp_path / "other.db", create=True) as other:
        subject = run_job(other)
        other.add_race(subject, tiled(8), Race(True, 0.001, 0.004))
        store.add_trial(subject, timed(tiled(2), 0.002))
        assert [store.merge(other), store.merge(other), other.merge(store)] == [3, 0, 1]
        assert store.trials(subject) == other.trials(subject)
        assert store.jobs() == other.jobs()


def test_no_statement_needs_returning_which_sqlite_3_34_lacks(tmp_path):
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    try:
        with Store(tmp_path / "tuning.db", create=True) as store:
            run_job(store)
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    ours = [
        each for each in statements if "tuner_version" not in each
    ]  # Alembic asks SQLite first.
    assert ours and not any("RETURNING" in each for each in ours)


def test_jobs_that_start_together_share_a_new_store(db, pytestconfig):
    writers = start_writers(3, db, 40, pytestconfig.rootpath)
    news = [int(line) for writer in writers for line in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    with Store(db) as store:
        assert len(store.trials(matmul(8, 8, 8))) == sum(news) == 40


@pytest.mark.parametrize("finished", [1, 150])
def test_a_killed_job_loses_no_finished_trial(tmp_path, pytestconfig, finished):
    (writer,) = start_writers(1, tmp_path / "tuning.db", 10**6, pytestconfig.rootpath)
    for _ in range(finished):
        writer.stdout.readline()
    writer.kill()
    finished += len(writer.communicate()[0].split())
    with Store(tmp_path / "tuning.db", create=True) as store:
        assert len(store.trials(matmul(8, 8, 8))) >= finished


def test_a_batch_counts_its_news_and_keeps_each_trial_with_its_subject(store):
    small, large = matmul(8, 8, 8), matmul(64, 64, 64)
    store.add_trial(small, known := timed(tiled(1), 1.0))
    raced = timed(tiled(1), 2.0, race=Race(True, 2.0, None))
    assert store.add_trials([(large, raced), (small, timed(tiled(1), 3.0))]) == 1
    assert (store.trials(small), store.trials(large)) == ([known], [raced])


def test_the_trials_of_other_jobs_are_found_whatever_their_clocks_say(store):
    own, theirs, subject = store.start_job(WORKLOAD), store.start_job(WORKLOAD), matmul(8, 8, 8)
    store.add_trial(subject, timed(tiled(0), 1.0, job=own.id))
    seen = set()
    for tile, when in enumerate([own.time + 3600, own.time - 3600, own.time], 1):
        store.add_trial(subject, trial := timed(tiled(tile), 1.0, job=theirs.id, time=when))
        assert store.others_trials([subject], own, [seen]) == [(0, trial)]
        seen.add(when)
    assert store.others_trials([subject], own, [seen]) == []
