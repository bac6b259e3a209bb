"""A verification in Markdown, short enough for a comment on a pull request."""

import pandas as pd

from cocoeval_bridge.explain.claims import CheckedClaim
from cocoeval_bridge.report import wording
from cocoeval_bridge.report.tables import as_markdown, markdown_text
from cocoeval_bridge.workflows.verification import Verification


def summary(verification: Verification) -> str:
    official, gate = verification.official, verification.gate
    numbers = pd.DataFrame({"this run": official.stats}).astype(float).dropna() * 100
    title = f"{official.main_name} {100 * (official.main or 0):.2f}"
    if gate:
        numbers.insert(0, "baseline", pd.Series(gate.before, dtype=float) * 100)
        numbers["change"] = numbers["this run"] - numbers["baseline"]
        title += f" ({100 * gate.change:+.2f})"
    checks = [(verification.agrees, f"{verification.headline()}.")]
    checks += [(each.holds, _in_percent(each)) for each in verification.claims]
    if gate:
        checks.append((gate.holds, str(gate)))
    lines = [f"- {'Holds' if holds else '**Fails**'}: {markdown_text(text)}" for holds, text in checks]
    notes = [f"- `{each.code}`: {markdown_text(each.message)}" for each in verification.findings]
    parts = [
        f"### {'Passed' if verification.passed else 'Failed'}: {markdown_text(title)}",
        "\n".join(lines),
        as_markdown(numbers.rename_axis("percent"), digits=2).rstrip(),
        markdown_text(wording.methods_sentence(verification)),
    ]
    if notes:
        parts += ["<details><summary>Notes on the input</summary>", "\n".join(notes), "</details>"]
    return "\n\n".join(parts) + "\n"


def _in_percent(checked: CheckedClaim) -> str:
    """The claim as it was written, and the numbers in the unit of the table below it."""
    claim = checked.claim
    value = "undefined" if checked.value is None else f"{100 * checked.value:.4f}%"
    number = "The official number" if checked.rules.is_official else f"By the {checked.rules.name} convention it"
    text = f"{claim.name}{claim.sign}{claim.text}. {number} is {value}."
    if givers := ", ".join(f"{name} ({100 * each:.2f}%)" for name, each in checked.given_by.items()):
        text += f" Conventions that give the claim, or as nearly as saved files can: {givers}."
    return text
