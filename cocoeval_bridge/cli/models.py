"""The commands about models, training runs, records and mAP functions."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cocoeval_bridge.cli.arguments import Given, TruthPath, taking, text
from cocoeval_bridge.core.options import (
    DEFAULT_FPS,
    DEFAULT_WEIGHTS,
    Auditing,
    Comparing,
    Reading,
    Tabulating,
    Validating,
)


@taking(Validating, without=["device"])
def val(
    given: Given,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="Weights on this machine. They are trusted code.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="data.yaml or a YOLO folder.")],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="More for Ultralytics.")
    ] = None,
    imgsz: Annotated[int | None, text("The input size.", "N")] = None,
    batch: Annotated[int | None, text("The batch size.", "N")] = None,
    conf: Annotated[float | None, text("The confidence cut. Default: Ultralytics' own.", "X")] = None,
    iou: Annotated[float | None, text("The IoU of NMS.", "X")] = None,
    device: Annotated[str | None, text("The model's device.", "DEVICE")] = None,
    out: Annotated[Path | None, text("Keep the predictions, the model's costs and the record here.", "DIR")] = None,
) -> None:
    """Run Ultralytics validation, then verify it and account for the number that it printed."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.core.option_values import key_values
    from cocoeval_bridge.report import documents, terminal

    with session(given) as current:
        named = {"imgsz": imgsz, "batch": batch, "conf": conf, "iou": iou, "device": device}
        arguments = key_values(settings or []) | {name: value for name, value in named.items() if value is not None}
        result = api.val(model, data, arguments, out, **current.reading, **current.options)
        explanation, verification = result.explanation, result.explanation.verification
        current.written = "The predictions were not kept; --out keeps them."
        if out:
            current.wrote(out, result.files)
        current.finish(
            partial(documents.of_validation, explanation, result.card),
            lambda screen: terminal.show_validation(screen, explanation, result.card),
            verification.agrees,
            verification.findings,
        )


@taking(Auditing, without=["strict"])
def audit(
    given: Given,
    function: Annotated[
        str | None,
        typer.Argument(
            metavar="[FUNCTION]",
            help="module:function or file.py:function, taking dicts, rows or two COCO files; a class with update and "
            "compute, or like COCOeval; or torchmetrics, supervision, faster-coco-eval or ultralytics.",
        ),
    ] = None,
    out: Annotated[Path | None, text("Write each witness here as COCO JSON, a picture and a test.", "DIR")] = None,
) -> None:
    """Find what a mAP function gets wrong."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal

    with session(given, runs_pycocotools=True) as current:
        with current.progress() as progress:
            result = api.audit(function, progress=progress, **current.options)
        if out:
            from cocoeval_bridge.report import bundles

            current.write(out, "audit", bundles.of_audit(result))
        current.finish(partial(documents.of_audit, result), partial(terminal.show_audit, audit=result), result.passed)


@taking(Reading, Comparing)
def compare(
    given: Given,
    gt: TruthPath,
    preds: Annotated[list[Path], typer.Argument(metavar="PRED PRED...", help="Each model's predictions.")],
    names: Annotated[str | None, text("The models' names. Default: from their paths.", "A,B,...")] = None,
    baseline: Annotated[str | None, text("Compare each with this model, and not every pair.", "NAME")] = None,
    costs: Annotated[
        Path | None, text("A CSV with name and any of parameters, gflops, size_mb, latency_ms.", "FILE")
    ] = None,
    map_weight: Annotated[float, text("In the speed-accuracy score. Default: 0.7.", "X")] = DEFAULT_WEIGHTS[0],
    speed_weight: Annotated[float, text("In the speed-accuracy score. Default: 0.3.", "X")] = DEFAULT_WEIGHTS[1],
    target_fps: Annotated[float, text("The speed that earns the full weight. Default: 30.", "X")] = DEFAULT_FPS,
    out: Annotated[Path | None, text("Write the tables and charts here.", "DIR")] = None,
) -> None:
    """Verify several models' weights, and say which differences are more than the luck of the images."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.core.findings import refusal
    from cocoeval_bridge.report import bundles, documents, terminal_publishing

    with session(given, runs_pycocotools=True) as current:
        titles = [name.strip() for name in names.split(",")] if names else []
        if titles and not len(set(titles)) == len(titles) == len(preds):
            raise refusal("bad-option", f"`--names` needs {len(preds)} different names, one for each PRED.")
        with current.progress() as progress:
            runs = current.load_together([(gt, pred) for pred in preds])
            named = dict(zip(titles, runs, strict=True)) if titles else runs
            result = api.compare(
                named,
                costs,
                (map_weight, speed_weight),
                target_fps,
                baseline=baseline,
                progress=progress,
                **current.options,
            )
        if out:
            current.write(out, "comparison", bundles.of_comparison(result), runs, [costs])
        verifications = [model.verification for model in result.models]
        current.finish(
            partial(documents.of_comparison, result),
            partial(terminal_publishing.show_comparison, comparison=result),
            all(each.agrees for each in verifications),
            [finding for each in verifications for finding in each.findings],
        )


@taking(Tabulating)
def table(
    given: Given,
    paper: Annotated[Path, typer.Argument(metavar="PAPER", help="A YAML file that names `datasets` and `methods`.")],
    out: Annotated[Path | None, text("Write the table, its methods, figures and record here.", "DIR")] = None,
) -> None:
    """Verify every run of a paper, and make its table: methods by data sets, as the mean of their seeds."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal_publishing

    with session(given, runs_pycocotools=True) as current:
        with current.progress() as progress:
            result = api.table(paper, progress=progress, **current.options)
        if out:
            current.wrote(out, api.save(result, out))
        show = partial(terminal_publishing.show_table, table=result)
        current.finish(partial(documents.of_table, result), show, result.agrees, result.findings)


@taking()
def reproduce(
    given: Given,
    record: Annotated[Path, typer.Argument(metavar="RECORD", help="A record.json from `verify` or `table`.")],
    gt: Annotated[Path | None, text("The ground truth, if it is not where the record says.", "PATH")] = None,
    pred: Annotated[Path | None, text("The predictions, likewise.", "PATH")] = None,
) -> None:
    """Recompute a published record, and say what changed if it does not hold."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal_publishing

    with session(given, runs_pycocotools=True) as current:
        with current.progress() as progress:
            result = api.reproduce(record, gt, pred, progress=progress)
        show = partial(terminal_publishing.show_reproduction, reproduction=result)
        current.finish(partial(documents.of_reproduction, result), show, result.holds, result.findings)


@taking(without=["strict"])
def history(
    given: Given,
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="results.csv of Ultralytics or YOLOv5, or its folder.")
    ],
    out: Annotated[Path | None, text("Write the loss and metric curves here.", "DIR")] = None,
) -> None:
    """Show a training run's best and last epoch, and signs of overfitting."""
    from cocoeval_bridge import api
    from cocoeval_bridge.cli.session import session
    from cocoeval_bridge.report import documents, terminal

    with session(given) as current:
        result = api.history(results)
        if out:
            from cocoeval_bridge.report import bundles

            current.write(out, "history", bundles.of_history(result), inputs=[results])
        current.finish(partial(documents.of_history, result), partial(terminal.show_history, history=result))
