"""Loading, with the engine at hand to say what AP a doubtful reading would give."""

from collections.abc import Sequence
from pathlib import Path

from cocoeval_bridge.core.options import Options, checked, refuse_ignored
from cocoeval_bridge.core.process_state import collector_paused
from cocoeval_bridge.core.run import Images, Run
from cocoeval_bridge.loading.load import Loader
from cocoeval_bridge.loading.sources import GroundTruth, Results
from cocoeval_bridge.workflows.score import score


def load_runs(pairs: Sequence[tuple[GroundTruth, Results | None]], options: Options) -> list[Run]:
    """Each pair of ground truth and predictions as a run. An option that none of them uses is refused."""
    loaders = [Loader(options) for _ in pairs]
    with collector_paused():
        runs = [loader.load(*pair, _average_precision) for loader, pair in zip(loaders, pairs, strict=True)]
    unused = {name: why for name, why in loaders[0].unused.items() if all(name in each.unused for each in loaders)}
    refuse_ignored(options, unused)
    return runs


def load_run(
    ground_truth: GroundTruth,
    results: Results | None,
    options: Options,
    working_folder: Path | None = None,
    recorded: Images | None = None,
) -> Run:
    """One run, whatever options it has no use for. The last two are as for `Loader`."""
    with collector_paused():
        return Loader(options, working_folder, recorded).load(ground_truth, results, _average_precision)


def _average_precision(run: Run) -> float | None:
    return score(run, checked({})).main
