"""An explanation in words, for the terminal, the page and the figure. Numbers are in points, as papers have them."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from cocoeval_bridge.explain.claims import Attempt, Claim
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.explain import Explanation

VISIBLE = 5e-5  # a smaller step is 0.00 points
MINOR_SHARE = 0.15  # of the largest step; the answer names none below it
MOST_CAUSES = 3
LOST = "detail that the saved files lose"


class Row(NamedTuple):
    """A number on the way, or the step from the one before. Values are fractions."""

    name: str  # in files
    title: str
    change: float | None
    level: float
    sentences: list[str]


def points(value: float, digits: int = 2) -> str:
    return f"{100 * value:.{digits}f}"


def signed_points(value: float) -> str:
    return f"{100 * value:+.2f}"


def official_rules(explanation: Explanation) -> str:
    return f"{explanation.verification.benchmark.rules.tool}'s rules"


def answer(explanation: Explanation) -> str:
    """Whose number it is, what the official rules give, and why the two differ."""
    claim, tool, digits = explanation.claim, explanation.rules.tool, _digits(explanation)
    task = TASKS[explanation.verification.run.task]
    is_plain = task.only_boxes and not explanation.has_other_shapes
    metric = explanation.metric if is_plain else f"{task.noun} {explanation.metric}"
    start, official = (points(each, digits) for each in (explanation.start, explanation.official))
    has_other_labels = any(step.cause == "labels" for step in explanation.steps)
    other_metric = f"{explanation.official_metric} " * (explanation.official_metric != explanation.metric)
    give = (
        f"{official_rules(explanation)} give {other_metric}{official}"
        + " on the official ground truth" * has_other_labels
    )
    if not claim:
        return f"{tool}: its rules give {metric} {start}. {give}. {_gap(explanation)}"
    claimed = claim.text if _decimals(claim) < 0 else points(claim.value, min(_decimals(claim), digits))
    if not explanation.is_explained and not explanation.is_named:
        unexplained = f"The claimed {claimed} is unexplained: no tool that we know gives it on these files"
        return f"{unexplained}. {official_rules(explanation)} give {metric} {official}."
    if not explanation.is_explained:
        verb = "printed" if explanation.is_measured else "claimed"
        return f"The {verb} {claimed} is unexplained. {tool}: its rules give {metric} {start}. {give}."
    if explanation.rules.is_official:
        where = f"on your labels. {give}. {_gap(explanation)}" if has_other_labels else f"({official})."
        return f"The claimed {claimed} is the {metric} by {official_rules(explanation)} {where}"
    if explanation.is_named:
        return f"{tool} printed {metric} {claimed}. {give}. {_gap(explanation)}"
    return f"{tool} would print the claimed {metric} {claimed}. {give}. {_gap(explanation)}"


def doubts(explanation: Explanation) -> list[str]:
    """What the answer leaves open."""
    if not explanation.is_explained:
        only = "The steps below lead from that tool's rules to the official ones. They are not the causes of the claim."
        instead = explanation.fitting_instead
        causes = [f"It fits other rules: {_named(instead)}."] if instead else explanation.likely_causes
        return [*causes, only] if explanation.steps else list(causes)
    if not (others := explanation.fitting[1:]):
        return []
    return [f"Several fit, and the number cannot tell them apart. The others: {_named(others)}. --from names one."]


def has_steps(explanation: Explanation) -> bool:
    """Whether there is a waterfall to show. From the official rules to themselves there is none."""
    is_official = explanation.rules.is_official and not any(step.delta for step in explanation.steps)
    return bool(explanation.steps) and not is_official


def headings(explanation: Explanation) -> list[str]:
    return ["step", "change", explanation.metric, "why"]


def rows(explanation: Explanation) -> list[Row]:
    """From the other tool's number to the official one."""
    claim, level, tool = explanation.claim, explanation.start, explanation.rules.tool
    made: list[Row] = []
    if claim:
        name = "printed" if explanation.is_measured else "claimed"
        title = LOST if explanation.is_explained else "unexplained"
        causes = list(explanation.likely_causes) if explanation.is_explained else ["No known rule accounts for this."]
        if not explanation.likely_causes:
            title, causes = "rounding of the claim", ["Nothing, to the digits given."]
        made += [Row(name, name, None, claim.value, []), Row("remainder", title, explanation.remainder, level, causes)]
    basis = "what it really scored" if explanation.is_measured else "your files"
    made.append(Row(explanation.convention, tool, None, level, [f"Its rules, on {basis}."]))
    for step in explanation.steps:
        level += step.delta
        details = [step.sentence]
        if step.classes and len(explanation.verification.official.classes) > 1:
            details.append(f"Most moved: {', '.join(f'{name} {signed_points(by)}' for name, by in step.classes)}.")
        if step.thresholds:
            details.append(f"At IoU {', '.join(f'{iou:.2f} {signed_points(by)}' for iou, by in step.thresholds)}.")
        details += [f"Example: {step.example}"] * bool(step.example)
        made.append(Row(step.cause, step.title, step.delta, level, details))
    scorer = f"From {explanation.verification.reference}."
    return [*made, Row("official", official_rules(explanation), None, explanation.official, [scorer])]


def moving_rows(explanation: Explanation) -> list[Row]:
    """Without the steps that leave the number where it was, and without the claim if it is the tool's own number."""
    every = rows(explanation)
    is_only_rounded = explanation.claim and not explanation.likely_causes
    shown = every[2:] if is_only_rounded else every  # the first two are the claim and its remainder
    return [row for row in shown if row.change is None or abs(row.change) >= VISIBLE]


def step_cells(explanation: Explanation) -> list[tuple[str, float | None, float, str]]:
    """`moving_rows` under `headings`, in points."""
    return [
        (row.title, row.change and 100 * row.change, 100 * row.level, " ".join(row.sentences))
        for row in moving_rows(explanation)
    ]


def idle_steps(explanation: Explanation) -> str:
    idle = [step.title for step in explanation.steps if abs(step.delta) < VISIBLE]
    return f"No effect, to 0.01 points: {', '.join(dict.fromkeys(idle))}." if idle else ""


def tried_cells(explanation: Explanation) -> list[list[Any]]:
    """A heading, and a row for each convention that the claim was set against, in points."""
    metrics = sorted({each.metric for each in explanation.tried})
    values = {(each.rules.name, each.metric): 100 * each.value for each in explanation.tried}
    names = dict.fromkeys(name for name, _ in values)
    return [["tried", *metrics], *([name, *(values.get((name, metric)) for metric in metrics)] for name in names)]


def _named(attempts: Sequence[Attempt]) -> str:
    return ", ".join(f"{each.rules.name} ({each.metric} {points(each.value)})" for each in attempts)


def _gap(explanation: Explanation) -> str:
    parts = [(step.title, step.delta) for step in explanation.steps]
    parts += [(LOST, explanation.remainder)] * bool(explanation.likely_causes)
    parts.sort(key=lambda part: -abs(part[1]))
    main = [part for part in parts if abs(part[1]) >= max(VISIBLE, MINOR_SHARE * abs(parts[0][1]))]
    if not main:
        return "The rules make no difference here."
    if len(main) == 1:
        return f"The gap is the {main[0][0]}."
    *first, last = (f"the {title} ({signed_points(delta)})" for title, delta in main[:MOST_CAUSES])
    return f"The gap is {'mostly ' * (len(main) > MOST_CAUSES)}{', '.join(first)} and {last}."


def _decimals(claim: Claim) -> int:
    """As points: 2 for 0.6444, and -1 for 0.6. A number that was captured has as many as are wanted."""
    return round(-math.log10(200 * claim.tolerance)) if claim.tolerance else sys.maxsize


def _digits(explanation: Explanation) -> int:
    """One decimal; two where the claim has them, or where one would hide the gap."""
    is_hidden = points(explanation.start, 1) == points(explanation.official, 1)
    is_fine = explanation.claim and not explanation.is_measured and _decimals(explanation.claim) > 1
    return 2 if is_fine or (is_hidden and abs(explanation.start - explanation.official) >= VISIBLE) else 1
