"""The commands that score one run. Each imports its work when it is called, which keeps --help quick."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cocoeval_bridge.cli.arguments import CandidateName, Given, PredictionsPath, TruthPath, taking, text
from cocoeval_bridge.core.option_values import BORDERS
from cocoeval_bridge.core.options import Converting, Explaining, Reading, Reporting, Scoring, Verifying

# Findings that say nothing of a submission, which the test server scores on labels of its own.
ABOUT_SCORING = (
    "no-labels", "missing-labels", "converted-labels", "empty-classes", "few-images", "few-objects", "row-order",
)  # fmt: skip
OtherTool = Annotated[
    str | None, text("The other tool: a convention such as ultralytics@8.3.100, or pycocotools.", "NAME", "--from")
]
Claimed = Annotated[str | None, text("The mAP that the other tool printed, such as 66.0 or AP50=94.6.", "X")]


@taking(Reading, Verifying)
def verify(
    given: Given,
    gt: TruthPath,
    pred: PredictionsPath,
    out: Annotated[Path | None, text("Write the record, the tables and the methods sentence here.", "DIR")] = None,
    candidate: CandidateName = None,
) -> None:
    """Score with pycocotools and with the engine, and compare every cell."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal

    with session(given, runs_pycocotools=True) as current:
        with current.progress() as progress:
            result = api.verify(current.load(gt, pred), candidate, progress=progress, **current.options)
        if out:
            current.wrote(out, api.save(result, out))
        current.finish(
            partial(documents.of_verification, result),
            partial(terminal.show_verification, verification=result),
            result.passed,
            result.findings,
        )


@taking(Reading, Scoring)
def score(
    given: Given,
    gt: TruthPath,
    pred: PredictionsPath,
    out: Annotated[Path | None, text("Write the tables here.", "DIR")] = None,
) -> None:
    """Score with the engine alone, by COCO's rules or another convention."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal
    from cocoeval_bridge.workflows.score import require_number

    with session(given) as current:
        with current.progress():
            run = current.load(gt, pred)
            result = api.score(run, **current.options)
            require_number(run, result)
            findings = result.findings
        if out:
            from cocoeval_bridge.report import bundles

            current.write(out, "score", bundles.of_score(result), [run])
        current.finish(
            partial(documents.of_score, run, result),
            lambda screen: terminal.show_score(screen, run, result),
            True,
            findings,
        )


@taking(Converting)
def convert(
    given: Given,
    gt: TruthPath,
    out: Annotated[Path, text("Write the files here.", "DIR")],
    pred: Annotated[
        Path | None, typer.Argument(metavar="[PRED]", help="Results JSON, a folder of txt files, or a run folder.")
    ] = None,
    to: Annotated[
        str | None, text("Write only the files for this test server: coco, dota or visdrone.", "NAME")
    ] = None,
) -> None:
    """Write COCO JSON for plain pycocotools, or the predictions for a benchmark's test server."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal

    if to:  # a test split has no labels
        given["accept"] = [*given.get("accept", ()), "no-labels"]
    with session(given) as current:
        with current.progress():
            run = current.load(gt, pred)
            if to:
                run = replace(run, findings=tuple(each for each in run.findings if each.code not in ABOUT_SCORING))
            paths = api.convert(run, out, to)
        current.wrote(out, paths)
        files = {"files": [str(path) for path in paths]}
        current.finish(
            lambda: documents.of_run(run) | files,
            lambda screen: terminal.show_run(screen, run, run.findings),
            True,
            run.findings,
        )


@taking(Reading, Explaining)
def explain(
    given: Given,
    gt: TruthPath,
    pred: PredictionsPath,
    source: OtherTool = None,
    claimed: Claimed = None,
    official_gt: Annotated[
        Path | None, text("A second ground truth to end on, such as COCO's own JSON.", "FILE")
    ] = None,
    imgsz: Annotated[int | None, text("The trainer's input size, for masks. Default: 640.", "N")] = None,
    out: Annotated[Path | None, text("Write the waterfall here, as a table and a figure.", "DIR")] = None,
) -> None:
    """Show why another tool's number differs from the official one, cause by cause."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal

    with session(given, runs_pycocotools=True) as current:
        with current.progress() as progress:
            run, *others = current.load_together([(each, pred) for each in (gt, official_gt) if each])
            official = others[0] if others else None
            result = api.explain(run, source, claimed, official, imgsz, progress=progress, **current.options)
        verification = result.verification
        if out:
            from cocoeval_bridge.report import bundles

            current.write(out, "explanation", bundles.of_explanation(result), [run, verification.run])
        current.finish(
            partial(documents.of_explanation, result),
            partial(terminal.show_explanation, explanation=result),
            verification.agrees,
            verification.findings,
        )


@taking(Reading, Reporting)
def report(
    given: Given,
    gt: TruthPath,
    pred: PredictionsPath,
    out: Annotated[Path, text("Write report.html, the figures and the tables here.", "DIR")],
    conf: Annotated[float | None, text("The confidence to count at. Default: the one with the best F1.", "X")] = None,
    iou: Annotated[float, text("The IoU to count at. Default: 0.5.", "X")] = 0.5,
    precision: Annotated[float | None, text("Also find the confidence that reaches this precision.", "X")] = None,
    recall: Annotated[float | None, text("Also find the confidence that reaches this recall.", "X")] = None,
    sizes: Annotated[str | None, text("Size ranges by their borders in pixels a side. Default: 32,96.", "LIST")] = None,
    images: Annotated[Path | None, text("The pictures' folder, for COCO ground truth.", "DIR")] = None,
    source: OtherTool = None,
    claimed: Claimed = None,
    candidate: CandidateName = None,
) -> None:
    """Verify, then write one self-contained page of diagnostics, with its figures and tables."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.core.grid import size_ranges
    from cocoeval_bridge.report import documents, terminal

    with session(given, runs_pycocotools=True) as current:
        with current.progress() as progress:
            result = api.write_report(
                current.load(gt, pred),
                out,
                conf=conf,
                iou=iou,
                sizes=size_ranges(BORDERS.read("sizes", sizes)) if sizes else None,
                precision=precision,
                recall=recall,
                images=images,
                claimed=claimed,
                source=source,
                candidate=candidate,
                progress=progress,
                **current.options,
            )
        current.written = f"Wrote {out / 'report.html'}, with figures/ and tables/ beside it"
        current.finish(
            partial(documents.of_verification, result),
            partial(terminal.show_brief, verification=result),
            result.passed,
            result.findings,
        )
