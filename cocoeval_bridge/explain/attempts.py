"""Trying every tool's rules on a run, to find where a claimed number came from."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import OPERATING_POINT, Stats
from cocoeval_bridge.engine.conventions import EVERY_RULE_SET
from cocoeval_bridge.engine.conventions.ultralytics import ULTRALYTICS
from cocoeval_bridge.explain.claims import Attempt
from cocoeval_bridge.tasks import TASKS

# No convention of the engine's: its number comes from pycocotools itself, on the user's files before any repair.
PLAIN_PYCOCOTOOLS = replace(COCO, name="pycocotools", tool="Plain pycocotools", is_official=False)
COARSE_MASK_SLACK = 3e-3  # a trainer's masks can only be imitated


def tools_for(run: Run, family: str = "") -> list[Convention]:
    """All that score the run's task, or the releases of one tool. The likeliest come first."""
    official = BENCHMARKS[run.benchmark].rules
    every = dict.fromkeys([official, *BENCHMARKS[run.benchmark].other_tools, *EVERY_RULE_SET])
    tools = [each for each in every if each.scores(run.task) and family in ("", each.name.partition("@")[0])]
    return sorted(tools, key=lambda each: (each is not official, not each.name.startswith(ULTRALYTICS.name)))


def has_coarse_masks(rules: Convention, run: Run) -> bool:
    return "coarse_masks" in TASKS[run.task].knobs_of(rules)


def attempts_of(rules: Convention, stats: Stats, metrics: Collection[str], slack: float = 0) -> Iterator[Attempt]:
    return (Attempt(rules, name, value, slack) for name in metrics if (value := stats.get(name)) is not None)


def attempts(
    run: Run, tools: Iterable[tuple[Grid, Convention]], metrics: Collection[str], input_size: int, device: str
) -> Iterator[Attempt]:
    """Each of `metrics` that each tool has, on the run as that tool saw it."""
    from cocoeval_bridge.engine.evaluate import Scorer
    from cocoeval_bridge.explain.coarse_masks import as_trainer_sees

    scorer, coarse = Scorer(device), cache(lambda: as_trainer_sees(run, input_size))
    for grid, rules in tools:
        is_coarse = has_coarse_masks(rules, run)
        quick = rules if set(metrics) & set(OPERATING_POINT) else replace(rules, operating_point=False)
        stats = scorer(coarse() if is_coarse else run, grid, quick).stats
        yield from attempts_of(rules, stats, metrics, COARSE_MASK_SLACK if is_coarse else rules.saved_file_slack)
