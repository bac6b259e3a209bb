"""An explanation in words, for the terminal, the page and the figure. Numbers are in points, as papers have them."""

from typing import Any, NamedTuple

from cocoeval_bridge.core.findings import counted
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.explain import Explanation

VISIBLE = 5e-5  # a smaller step is 0.00 points
MINOR_SHARE = 0.15  # of the largest step; the answer names none below it
MOST_CAUSES = 3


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


def answer(explanation: Explanation) -> str:
    """Whose number it is, what COCO's rules give, and why the two differ."""
    claim, tool, digits = explanation.claim, explanation.rules.tool, _digits(explanation)
    task = TASKS[explanation.verification.run.task]
    metric = explanation.metric if task.only_boxes else f"{task.noun} {explanation.metric}"
    start, official = (points(each, digits) for each in (explanation.start, explanation.official))
    if not claim:
        return f"By the rules of {tool}, {metric} is {start}. COCO's rules give {official}. {_gap(explanation)}"
    claimed = points(claim.value, digits if explanation.is_measured else _digits_of_claim(explanation))
    if not explanation.is_explained and not explanation.is_named:
        count = counted(len({each.rules.name for each in explanation.tried}), "set")
        tried = f"none of {count} of rules gives it on these files"
        return f"The claimed {claimed} is unexplained: {tried}. COCO's rules give {metric} {official}."
    if not explanation.is_explained:
        own = f"the rules of {tool} give {metric} {start}"
        verb = "printed" if explanation.is_measured else "claimed"
        return f"The {verb} {claimed} is unexplained: {own}. COCO's rules give {official}."
    if explanation.rules.is_official and not any(step.delta for step in explanation.steps):
        return f"The claimed {claimed} is the official {metric}: COCO's rules give {official}."
    whose = (
        f"{tool} printed {metric} {claimed}"
        if explanation.is_named
        else f"The claimed {claimed} fits {metric} by {tool}"
    )
    return f"{whose}. COCO's rules give {official}. {_gap(explanation)}"


def doubts(explanation: Explanation) -> list[str]:
    """What the answer leaves open."""
    if not explanation.is_explained:
        only = "The steps below lead from that tool's rules to COCO's. They are not the causes of the claim."
        return [*explanation.likely_causes, *[only] * bool(explanation.steps)]
    if not (others := explanation.fitting[1:]):
        return []
    named = ", ".join(f"{each.rules.name} ({each.metric} {points(each.value)})" for each in others)
    settle = "Write --claimed AP50=... to say which" if explanation.is_named else "--from names the tool"
    return [f"Several fit, and the number alone cannot tell them apart. The others: {named}. {settle}."]


def headings(explanation: Explanation) -> list[str]:
    return ["step", "change", explanation.metric, "why"]


def rows(explanation: Explanation) -> list[Row]:
    """From the other tool's number to the official one."""
    claim, level, tool = explanation.claim, explanation.start, explanation.rules.tool
    made: list[Row] = []
    if claim:
        name = "printed" if explanation.is_measured else "claimed"
        title = "lost in saving" if explanation.is_explained else "unexplained"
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
    scorer = f"From pycocotools {explanation.verification.pycocotools_version}."
    return [*made, Row("official", "COCO's rules", None, explanation.official, [scorer])]


def moving_rows(explanation: Explanation) -> list[Row]:
    """Without the steps that leave the number where it was, and without the claim if it is the tool's own number."""
    every = rows(explanation)
    shown = every[2:] if explanation.claim and not explanation.likely_causes else every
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


def _gap(explanation: Explanation) -> str:
    steps = sorted(explanation.steps, key=lambda step: -abs(step.delta))
    main = [step for step in steps if abs(step.delta) >= max(VISIBLE, MINOR_SHARE * abs(steps[0].delta))]
    if not main:
        return "The rules make no difference here."
    if len(main) == 1:
        return f"The gap is the {main[0].title}."
    *first, last = (f"the {step.title} ({signed_points(step.delta)})" for step in main[:MOST_CAUSES])
    return f"The gap is {'mostly ' * (len(main) > MOST_CAUSES)}{', '.join(first)} and {last}."


def _digits_of_claim(explanation: Explanation) -> int:
    """Its decimals as points, up to 3."""
    claim = explanation.claim
    return next(digits for digits in range(4) if not claim or digits == 3 or claim.tolerance * 10 ** (digits + 2) > 0.1)


def _digits(explanation: Explanation) -> int:
    """One decimal; two where the claim has them, or where one would hide the gap."""
    is_hidden = points(explanation.start, 1) == points(explanation.official, 1)
    is_fine = not explanation.is_measured and _digits_of_claim(explanation) > 1
    return 2 if is_fine or (is_hidden and abs(explanation.start - explanation.official) >= VISIBLE) else 1
