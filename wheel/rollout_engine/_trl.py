"""A plugin as one of the `reward_funcs` of TRL's `GRPOTrainer`."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Sized
from statistics import fmean
from typing import Any, Self

from ._arguments import StrPath, arguments, plugin_name
from ._columns import plain_columns, plain_text
from ._scorer import Scored, Scorer

# TRL passes these among the columns.
_NOT_COLUMNS = {"trainer_state", "log_extra", "environments"}


def reward(
    plugin: StrPath,
    *,
    name: str | None = None,
    settings_file: StrPath | None = None,
    engine_settings: Mapping[str, object] | None = None,
    **settings: object,
) -> "RewardFunction":
    """Starts an engine with `plugin`, which is `builtin:NAME`, a file or a folder, and gives a function that asks it.

    `settings` are those of the plugin's `[plugins.NAME]` table, such as `timeout="5s"` or `on_failure="stop"`. Any
    other is one of the plugin's own, as in its `config`. They overrule those of `settings_file`, an `engine.toml`
    that is read again when it changes. `engine_settings` has any others, by their dotted keys. TRL logs the reward
    under `name`, which is the plugin's by default.

    Raises `EngineError` if the plugin does not load, or a setting is wrong.
    """
    scorer = Scorer(arguments(plugin, settings_file, engine_settings, settings), os.getcwd())
    scorer.score_batch([])
    return RewardFunction(scorer, name or plugin_name(plugin) or "plugins")


class RewardFunction:
    """What `reward` gives. It may be called from any thread, and be pickled or forked into other processes."""

    def __init__(self, scorer: Scorer, name: str) -> None:
        self._scorer = scorer
        self.__name__ = name

    def __call__(
        self,
        prompts: Sequence[Any] | None = None,
        completions: Sequence[Any] | None = None,
        completion_ids: Sequence[Sized] | None = None,
        *,
        log_metric: Callable[[str, float], object] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        """A reward for each completion, or `None` where the plugin does not apply.

        Each argument has an item for each completion. Neighbours with the same prompt and columns are a group. A
        failed call gets what the plugin's `on_failure` says, which by default is less than any score.
        """
        if completions is None or isinstance(completions, str):
            raise TypeError("give `completions`, as a list of strings or of lists of messages")
        lists = {name: values for name, values in columns.items() if name not in _NOT_COLUMNS}
        if prompts is not None:
            lists["prompt"] = prompts if isinstance(prompts, str) else [plain_text(prompt) for prompt in prompts]
        if completion_ids is not None:
            lists["completion_ids"] = [len(ids) for ids in completion_ids]
        lists["completion"] = [plain_text(completion) for completion in completions]
        for name, values in list(lists.items()):
            if isinstance(values, str | Mapping) or not isinstance(values, Sized):
                self._scorer.warn_once(f"plugins do not get `{name}`, since it is no list with an item for each reply")
                del lists[name]
            elif len(values) != len(completions):
                raise ValueError(f"`{name}` has {len(values)} items, for {len(completions)} completions")
        rows = (dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True))
        scores = self._scorer.score_batch([plain_columns(row, self._scorer.warn_once) for row in rows])
        if log_metric:
            self._log_metrics(scores, log_metric)
        return [score.reward for score in scores]

    def close(self) -> None:
        """Ends the engine now, and not when this is collected or Python exits. A later call starts another."""
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<rollout_engine reward {self.__name__}>"

    def _log_metrics(self, scores: list[Scored], log_metric: Callable[[str, float], object]) -> None:
        """Under the names that a run of the engine gives them."""
        log_metric(f"rewards/{self.__name__}/failures", float(sum(score.has_failed for score in scores)))
        metrics = defaultdict(list)
        for score in scores:
            for name, value in score.metrics.items():
                metrics[name].append(value)
        for name, values in metrics.items():
            log_metric(f"plugins/{name}", fmean(values))
