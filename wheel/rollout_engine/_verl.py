"""A plugin as verl's `custom_reward_function`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._arguments import StrPath, arguments
from ._columns import Row, plain_columns, plain_text
from ._scorer import Scored, Scorer

# verl passes these too when it has a reward model.
_NOT_SETTINGS = {"reward_router_address", "reward_model_tokenizer"}
# The engine reads these itself.
_RESERVED = {"prompt", "completion", "completion_ids"}

# verl calls a bare function with its settings each time.
_scorers: dict[tuple[str, ...], Scorer] = {}


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: Mapping[str, Any] | None = None,
    *,
    plugin: StrPath = "builtin:answer",
    settings_file: StrPath | None = None,
    engine_settings: Mapping[str, object] | None = None,
    **settings: object,
) -> float:
    """The reward of one reply. The keywords, which are verl's `reward_kwargs`, are those of `reward`.

    The plugin gets `ground_truth` as the column `answer` too, and each key of `extra_info` as a column. Calls with
    the same keywords share one engine, which scores those of several threads in parallel.
    """
    scorer = _scorer(plugin, settings_file, engine_settings, settings)
    task = _task(scorer, data_source, ground_truth, extra_info)
    return _number(scorer, scorer.score(task | {"completion": solution_str}))


def compute_score_batch(
    data_sources: Sequence[object],
    solution_strs: Sequence[str],
    ground_truths: Sequence[object],
    extra_infos: Sequence[Mapping[str, Any] | None] | None = None,
    *,
    plugin: StrPath = "builtin:answer",
    settings_file: StrPath | None = None,
    engine_settings: Mapping[str, object] | None = None,
    **settings: object,
) -> list[float]:
    """As `compute_score`, for verl's `batch` reward manager. The replies to one task are a group, in any order."""
    scorer = _scorer(plugin, settings_file, engine_settings, settings)
    extras = [None] * len(solution_strs) if extra_infos is None else extra_infos
    groups: dict[str, list[tuple[int, Row]]] = {}
    for index, row in enumerate(zip(data_sources, solution_strs, ground_truths, extras, strict=True)):
        data_source, reply, ground_truth, extra_info = row
        task = _task(scorer, data_source, ground_truth, extra_info)
        groups.setdefault(repr(task), []).append((index, task | {"completion": reply}))
    rows = dict(member for group in groups.values() for member in group)
    scores = dict(zip(rows, scorer.score_batch(list(rows.values())), strict=True))
    return [_number(scorer, scores[index]) for index in range(len(rows))]


def _scorer(
    plugin: StrPath,
    settings_file: StrPath | None,
    engine_settings: Mapping[str, object] | None,
    settings: Mapping[str, object],
) -> Scorer:
    settings = {key: value for key, value in settings.items() if key not in _NOT_SETTINGS}
    flags = tuple(arguments(plugin, settings_file, engine_settings, settings))
    # One that loses a race here has started nothing.
    return _scorers.get(flags) or _scorers.setdefault(flags, Scorer(flags, os.getcwd()))


def _task(scorer: Scorer, data_source: object, ground_truth: object, extra_info: Mapping[str, Any] | None) -> Row:
    extra = plain_columns(extra_info or {}, scorer.warn_once)
    given = plain_columns({"data_source": data_source, "ground_truth": ground_truth}, scorer.warn_once)
    truth = given.get("ground_truth")
    task = {name: value for name, value in extra.items() if name not in _RESERVED} | given
    # As in verl's data files, so that a plugin's `column` setting serves in both trainers.
    task |= {"answer": truth, "reward_model": {"ground_truth": truth}, "extra_info": extra}
    prompt = extra.get("prompt") or extra.get("question")
    if isinstance(prompt, str) or isinstance(prompt, list) and all(isinstance(it, dict) for it in prompt):
        task["prompt"] = plain_text(prompt)
    return task


def _number(scorer: Scorer, scored: Scored) -> float:
    if scored.reward is None:
        scorer.warn_once("the plugin does not apply to some rows. verl needs a number, so they get 0")
        return 0.0
    return scored.reward
