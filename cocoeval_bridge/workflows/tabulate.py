"""From paper.yaml to a table: read and check every run, and only then verify them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.benchmarks import statistics
from cocoeval_bridge.core.digests import digest
from cocoeval_bridge.core.findings import Findings, listed, refusal
from cocoeval_bridge.core.options import Options, Reference, checked, part
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.explain.claims import usual_spelling
from cocoeval_bridge.formats.paper import Paper, read_paper
from cocoeval_bridge.workflows.differences import have_same_truth
from cocoeval_bridge.workflows.load import load_runs
from cocoeval_bridge.workflows.model_card import COSTS, SPELLINGS, ModelCard, card_beside, completed, costs_of
from cocoeval_bridge.workflows.run_refusals import RunRefusals
from cocoeval_bridge.workflows.score import refuse_unused, rules
from cocoeval_bridge.workflows.table import PER_CLASS, Design, Table, make_entry
from cocoeval_bridge.workflows.verify import verify

DEFAULT_REPLICATES = 400  # they give a deviation to 4%, and a table has dozens of runs
USUAL_COLUMNS = ("AP", "AP50", "AP75")


class _Loaded(NamedTuple):
    dataset: str
    method: str
    title: str  # for messages
    run: Run
    options: Options
    card: ModelCard | None


def tabulate(path: Path, options: Options, progress: Progress = silent) -> Table:
    findings = Findings()
    paper = read_paper(path, findings)
    cards: dict[str, ModelCard] = {}
    with findings.collecting():
        cards = costs_of(paper.methods, paper.costs, others_allowed=False) if paper.costs else {}
    loaded = [
        each._replace(card=completed(each.card, cards.get(each.method)))
        for each in _load_all(paper, path, options, findings, progress)
    ]
    _check_same_truth(loaded, findings)
    _check_seeds(loaded, findings)
    columns = _columns(paper.columns, loaded, findings) if loaded else []
    findings.stop_if_refused()

    design = Design(paper.baseline, columns, paper.digits, options["bootstrap"] or DEFAULT_REPLICATES, options["seed"])
    entries, refusals = [], RunRefusals()
    for done, each in enumerate(loaded):
        progress("verifying", done / len(loaded))
        with refusals.collecting(each.title):
            entries.append(make_entry(each.dataset, each.method, verify(each.run, each.options), each.card, design))
    refusals.add_to(findings)
    findings.stop_if_refused()
    return Table(design, entries, [path, paper.costs])


def _load_all(paper: Paper, path: Path, options: Options, findings: Findings, progress: Progress) -> list[_Loaded]:
    wanted = [
        (dataset, method, results)
        for dataset in paper.datasets
        for method, by_set in paper.methods.items()
        if dataset in by_set
        for results in by_set[dataset].paths
    ]
    loaded, refusals, home = [], RunRefusals(), path.absolute().parent
    for done, (dataset, method, results) in enumerate(wanted):
        progress("reading", done / len(wanted))
        (truth,), shared = paper.datasets[dataset]
        own = paper.methods[method][dataset].options
        title = f"{method} on {dataset} ({results.relative_to(home) if results.is_relative_to(home) else results})"
        with refusals.collecting(title):
            accepted = [code for each in (shared, own) for code in checked({"accept": each.get("accept")})["accept"]]
            chosen = checked({**shared, **own, **part(options, Reference), "accept": accepted})
            (run,) = load_runs([(truth, results)], chosen)
            refuse_unused(chosen, run.task, run.benchmark)
            loaded.append(_Loaded(dataset, method, title, run, chosen, card_beside(run)))
    refusals.add_to(findings)
    return loaded


def _check_same_truth(loaded: Sequence[_Loaded], findings: Findings) -> None:
    first_on: dict[str, _Loaded] = {}  # by data set
    for each in loaded:
        first = first_on.setdefault(each.dataset, each)
        if not have_same_truth(first.run, each.run):
            message = "are not on the same images, labels and task. Give the data set a `split` and a `task`."
            findings.add("wrong-split", f"{each.title} and {first.title} {message}")


def _check_seeds(loaded: Sequence[_Loaded], findings: Findings) -> None:
    """A method's runs on a data set must have one input size, and different detections."""
    sizes: dict[tuple[str, str], int] = {}
    first_with: dict[tuple[str, str, str], _Loaded] = {}  # by data set, method and detections
    for each in loaded:
        size = each.card.input_size if each.card else None
        if size and size != (usual := sizes.setdefault((each.dataset, each.method), size)):
            message = f"has the input size {size}, and another of its runs {usual}. Make them two methods."
            findings.add("bad-option", f"{each.title} {message}")
        twin = first_with.setdefault((each.dataset, each.method, _detections_digest(each.run)), each)
        if twin is not each:
            message = "hold the same detections, so they are not two seeds, and would make the spread look small."
            findings.add("bad-option", f"{each.title} and {twin.title} {message} List one of them.")


def _detections_digest(run: Run) -> str:
    """The same in whatever order the rows stand."""
    found = run.detections
    rows = np.column_stack([found.image, found.scores, found.boxes, found.label])
    return digest(rows[np.lexsort(rows.T)].tobytes())


def _summary_names(loaded: _Loaded) -> list[str]:
    run = loaded.run
    grid, _ = rules(loaded.options, run.task, run.benchmark)
    return list(statistics(run.task, grid, run.benchmark))


def _columns(written: Sequence[str], loaded: Sequence[_Loaded], findings: Findings) -> list[str]:
    """The columns that paper.yaml asks for, each once and in our spelling."""
    summary = dict.fromkeys(name for each in loaded for name in _summary_names(each))
    known: Mapping[str, str] = {
        **{name.lower(): name for name in (*summary, *(name + PER_CLASS for name in summary), *COSTS)},
        **{spelling: name for spelling, name in SPELLINGS.items() if name in COSTS},
    }
    columns = []
    for name in written or [each for each in USUAL_COLUMNS if each in summary]:
        with findings.collecting():
            number, per_class, _ = name.lower().partition(PER_CLASS)
            if (column := known.get(usual_spelling(number) + per_class)) is None:
                choices = f"{', '.join(summary)}, any of these followed by {PER_CLASS}, {listed(COSTS)}"
                raise refusal("bad-option", f"There is no column {name!r}. Choose from {choices}.")
            if column in COSTS and not any(getattr(each.card, column, None) for each in loaded):
                remedy = "`val --out` records it, or name a CSV under `costs`."
                raise refusal("bad-option", f"No run has a value for the column {column!r}. {remedy}")
            if column == "parameters" and any(0 < (each.card.parameters or 0) < 1000 for each in loaded if each.card):
                raise refusal("bad-option", "The parameters seem to be in millions. Give their count, as 3.2e6.")
            columns.append(column)
    return list(dict.fromkeys(columns))
