"""A run's verification as named test outcomes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cocoeval_bridge.audit.adapters import candidate_if_any
from cocoeval_bridge.core.findings import QUOTED_FLAG, Finding, InputError
from cocoeval_bridge.core.options import Testing, checked, part
from cocoeval_bridge.diff.cells import Disagreement
from cocoeval_bridge.report.text import printable
from cocoeval_bridge.workflows.gate import held_to, read_baseline
from cocoeval_bridge.workflows.load import load_runs
from cocoeval_bridge.workflows.recheck import recheck
from cocoeval_bridge.workflows.verification import Verification
from cocoeval_bridge.workflows.verify import verify

Case = tuple[str, str, str]  # name, outcome (passed, failed or skipped), message; a plain tuple, for xdist to send
LINES_SHOWN = 30


def cases(settings: Mapping[str, Any]) -> list[Case]:
    """Those of a run and of a record, whichever the plugin's settings name, each under a distinct, printable name."""
    found: list[Case] = []
    for name, make in (("gt", _of_run), ("record", _of_record)):
        try:
            found += make(settings) if name in settings else []
        except InputError as error:
            found += _of_findings(error.with_flags, bool(settings.get("strict")))
    seen: Counter[str] = Counter()
    named = []
    for name, outcome, message in found:
        seen[name] += 1
        name = printable(name).replace("::", ": :") + (f"-{seen[name]}" if seen[name] > 1 else "")
        named.append((name, outcome, "\n".join(map(printable, message.split("\n")))))
    return named


def _case(name: str, passed: bool, message: object) -> Case:
    return name, "passed" if passed else "failed", str(message)


def _with_our_flags(message: str) -> str:
    return QUOTED_FLAG.sub(lambda found: found[0].replace("--", "--cocoeval-", 1), message)


def _of_findings(findings: Sequence[Finding], strict: bool) -> list[Case]:
    failing = ("refused", "note") if strict else ("refused",)
    return [
        _case(f"input[{each.code}]", each.severity not in failing, f"{each.severity}: {_with_our_flags(each.message)}")
        for each in findings
    ]


def _of_run(settings: Mapping[str, Any]) -> list[Case]:
    options = checked(part(settings, Testing))
    (run,) = load_runs([(settings["gt"], settings["pred"])], options)
    candidate = candidate_if_any(settings.get("candidate"), options, run.task)
    verification = held_to(read_baseline(options), verify(run, options, candidate, every_class=True))
    return [
        _case("input", True, verification.run),
        *_of_findings(verification.findings, bool(settings.get("strict"))),
        *_of_diff(verification),
        *(_case(f"claim[{each.claim.name}]", each.holds, each) for each in verification.claims),
        *([_case("baseline", gate.holds, gate)] if (gate := verification.gate) else []),
    ]


def _of_diff(verification: Verification) -> Iterator[Case]:
    by_class: dict[str | None, list[Disagreement]] = defaultdict(list)
    for each in verification.diff.disagreements:
        by_class[each.class_name].append(each)
    witness = [str(verification.witness)] if verification.witness else []
    yield _case("summary", verification.agrees, "\n".join([verification.headline(), *_lines(by_class[None]), *witness]))
    for name, ap in zip(verification.official.classes, verification.official.main_by_class(), strict=True):
        if np.isnan(ap) and not by_class[name]:
            yield f"class[{name}]", "skipped", "the class has no object to find"
        else:
            message = "\n".join(_lines(by_class[name])) or f"{verification.official.main_name} {ap:.4f}"
            yield _case(f"class[{name}]", not by_class[name], message)


def _lines(disagreements: Sequence[Disagreement]) -> list[str]:
    thresholds = sorted({each.iou for each in disagreements if each.iou is not None})
    heading = [f"Differs at IoU {', '.join(f'{each:.2f}' for each in thresholds)}"] if thresholds else []
    rest = [f"and {len(disagreements) - LINES_SHOWN:,} more"] if len(disagreements) > LINES_SHOWN else []
    return [*heading, *map(str, disagreements[:LINES_SHOWN]), *rest]


def _of_record(settings: Mapping[str, Any]) -> list[Case]:
    reproduction, parts = recheck(settings["record"]), []
    for what in ("labels", "predictions", "options", "numbers"):
        changes = [str(each) for each in reproduction.changes if each.what == what]
        parts.append(_case(f"record[{what}]", not changes, "\n".join(changes) or "as recorded"))
    verdict = f"the two scorers {'agree' if reproduction.agrees else 'disagree; `reproduce` shows where'}"
    notes = _of_findings(reproduction.findings, strict=True) if settings.get("strict") else []
    return [*parts, _case("record[verdict]", reproduction.agrees, verdict), *notes]
