"""One dispatch's trials as an Optuna study, for Optuna's plots and dashboard."""

import json
from collections.abc import Sequence

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from results.errors import ResultsError
from search_spaces.space import Knob, is_ordered

_OBJECTIVES = ["cost", "compile_seconds"]
_MOST_NAMED = 8


def trials_of(frame: pd.DataFrame, dispatch: str) -> pd.DataFrame:
    """Keeps the rows of the one subject that has this id or signature, or these words."""
    is_named = (frame["subject"] == dispatch) | (frame["signature"] == dispatch)
    found = frame[is_named | frame["description"].str.contains(dispatch, regex=False)]
    if found["subject"].nunique() == 1:
        return found
    subjects = (frame if found.empty else found).drop_duplicates("subject").head(_MOST_NAMED)
    names = "".join(
        f"\n  {row.subject}: {row.description} on {row.target}, flags {row.flags}"
        for row in subjects.astype(str).itertuples()
    )
    fault = "no dispatch" if found.empty else "more than one dispatch"
    raise ResultsError(f"{dispatch!r} fits {fault}: give a `subject` of `tuner trials`{names}")


def study_of(rows: pd.DataFrame, storage: str | None) -> optuna.Study:
    """Gives a study of cost and compile time. A config that did not work is a failed trial."""
    records = rows.to_dict("records")
    configs = [{"strategy": row["strategy"], **json.loads(row["knobs"])} for row in records]
    spans = {
        name: _distribution([config[name] for config in configs if name in config])
        for name in {name for config in configs for name in config}
    }
    name = f"{records[0]['description']} ({records[0]['subject']})"
    if storage and name in optuna.get_all_study_names(storage):
        optuna.delete_study(study_name=name, storage=storage)
    study = optuna.create_study(study_name=name, storage=storage, directions=["minimize"] * 2)
    for row, config in zip(records, configs, strict=True):
        values = [row[each] for each in _OBJECTIVES]
        works = not any(map(pd.isna, values))
        trial = optuna.create_trial(
            state=TrialState.COMPLETE if works else TrialState.FAIL,
            values=values if works else None,
            params=config,
            distributions={name: spans[name] for name in config},
            user_attrs={"status": row["status"], "reason": row["reason"]},
        )
        study.add_trial(trial)
    return study


def _distribution(values: Sequence[Knob]) -> BaseDistribution:
    if is_ordered(values):
        return IntDistribution(min(map(int, values)), max(map(int, values)))
    return CategoricalDistribution(sorted(set(values), key=str))
