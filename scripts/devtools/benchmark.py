"""Time the product beside its peers, in one run, and print Markdown tables. Ratios are the figures to compare."""

import argparse
import contextlib
import io
import json
import os
import sys
import tempfile
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np

import cocoeval_bridge as cb
from cocoeval_bridge.core.options import checked
from devtools import peers
from devtools.measure import PRODUCT, best_of, heading, process, row
from devtools.workloads import SHAPES, coco_files, yolo_folder

USUAL = ("tiny", "coco", "dense", "large")
BOX_SHAPES = [
    name for name, shape in SHAPES.items() if shape.task == "bbox" and not (shape.federated or shape.benchmark)
]
WITH_PEERS = [name for name, shape in SHAPES.items() if not shape.benchmark]
NOT_FOR_PLAIN = ("large", "dota", "lvis", "visdrone")  # plain pycocotools has too little memory, or no rules
PEER_SCRIPT = (sys.executable, peers.__file__)


def arguments(name, seed):
    shape = SHAPES[name]
    return (*coco_files(name, seed), "--task", shape.task, "--max-dets", ",".join(map(str, shape.max_dets)))


@cache
def plain_pycocotools(name, seed):
    given = arguments(name, seed)
    return process(*PEER_SCRIPT, "pycocotools", *given[:2], given[3], given[5], memory=True)


def against_rust(title, names, seed, calls):
    heading(title, "workload", "cocoeval-bridge", *peers.RUST, "our speed / the fastest's")
    for name in names:
        with contextlib.redirect_stdout(io.StringIO()):
            timed = calls(SHAPES[name], coco_files(name, seed))
        times = best_of(3 if name in ("large", "lvis") else 7, **timed)
        row(
            name,
            *(f"{times[each]:.3g} s" if each in times else "" for each in ("ours", *peers.RUST)),
            f"{min(times[peer] for peer in times if peer != 'ours') / times['ours']:.2f}",
        )


def engine(names, seed):
    def calls(shape, files):
        loaded = {
            peer: peers.load(peer, *files, ahead=True, lvis=shape.federated) for peer in peers.fastest_for(shape.task)
        }
        theirs = {
            peer: partial(peers.evaluate, peer, each, shape.task, shape.max_dets, shape.federated)
            for peer, each in loaded.items()
        }
        return {"ours": partial(cb.score, cb.load(*files, task=shape.task), max_dets=shape.max_dets), **theirs}

    against_rust("`cb.score` on a loaded run", names or WITH_PEERS, seed, calls)


def files(names, seed):
    def calls(shape, paths):
        def theirs(peer):
            loaded = peers.load(peer, *paths, lvis=shape.federated)
            return peers.evaluate(peer, loaded, shape.task, shape.max_dets, shape.federated)

        ours = {"ours": lambda: cb.score(cb.load(*paths, task=shape.task), max_dets=shape.max_dets)}
        return ours | {peer: partial(theirs, peer) for peer in peers.fastest_for(shape.task)}

    against_rust(
        "`cb.load` + `cb.score` from COCO files, imports done",
        names or (*USUAL, "masks", "hd-masks", "keypoints", "dota", "lvis"),
        seed,
        calls,
    )


def verify(names, seed):
    columns = ("plain pycocotools", "`verify`", "share of its time", "cached `verify`", "share", "`score`")
    heading("Whole processes, with peak PSS summed over workers", "workload", *columns)
    for name in names or (*USUAL, "masks", "keypoints", "dota", "lvis", "visdrone"):
        with tempfile.TemporaryDirectory() as folder:
            first = process(*PRODUCT, "verify", *arguments(name, seed), cache=folder, memory=True)
            if name not in NOT_FOR_PLAIN:  # reading PSS takes time from the workers, so a ratio gets a run of its own
                first = first._replace(seconds=process(*PRODUCT, "verify", *arguments(name, seed)).seconds)
            again = process(*PRODUCT, "verify", *arguments(name, seed), cache=folder, repeats=3)
        alone = process(*PRODUCT, "score", *arguments(name, seed), memory=True)
        if name in NOT_FOR_PLAIN:
            row(name, "not run", first, "", again, "", alone)
        else:
            plain = plain_pycocotools(name, seed)
            row(
                name,
                plain,
                first,
                f"{first.seconds / plain.seconds:.2f}",
                again,
                f"{again.seconds / plain.seconds:.2f}",
                alone,
            )


def tasks(names, seed):
    heading(
        "Masks and keypoints against the Python evaluators",
        "workload",
        "",
        "cocoeval-bridge",
        "pycocotools",
        "faster-coco-eval",
    )
    for name in names or ("masks", "keypoints"):
        shape, paths = SHAPES[name], coco_files(name, seed)
        run, rivals = cb.load(*paths, task=shape.task), ("pycocotools", "faster_coco_eval")
        loading = best_of(
            1,
            ours=partial(cb.load, *paths, task=shape.task),
            **{peer: partial(peers.load, peer, *paths) for peer in rivals},
        )
        with contextlib.redirect_stdout(io.StringIO()):
            calls = {
                peer: partial(peers.evaluate, peer, peers.load(peer, *paths), shape.task, shape.max_dets)
                for peer in rivals
            }
        scoring = best_of(3, ours=partial(cb.score, run)) | best_of(1, **calls)
        for title, times in (
            ("loaded", scoring),
            ("from files", {key: scoring[key] + loading[key] for key in scoring}),
        ):
            row(
                name,
                title,
                f"{times['ours']:.3g} s",
                *(f"{times[peer]:.3g} s ({times[peer] / times['ours']:.1f}x)" for peer in rivals),
            )


def streaming(names, seed):
    import torch
    from torchmetrics.detection import MeanAveragePrecision

    from cocoeval_bridge.audit.candidate import Candidate

    heading(
        "`Evaluator`: updates of 16 images, then compute",
        "workload",
        "Evaluator",
        "torchmetrics with faster-coco-eval",
        "ratio",
    )
    for name in names or ("tiny", "coco", "dense"):
        kept, caps = [], list(SHAPES[name].max_dets)
        Candidate(lambda *sides, kept=kept: kept.extend(sides) or 0, "", checked({}))(cb.load(*coco_files(name, seed)))
        found, objects = (
            [
                {key: each.float() if each.dtype == torch.float64 else each for key, each in image.items()}
                for image in side
            ]
            for side in kept
        )

        def loop(make, found=found, objects=objects):
            metric = make()
            metric.warn_on_many_detections = False
            for start in range(0, len(found), 16):
                metric.update(found[start : start + 16], objects[start : start + 16])
            metric.compute()

        rival = partial(MeanAveragePrecision, backend="faster_coco_eval", max_detection_thresholds=caps)
        ours, theirs = best_of(
            2, ours=partial(loop, partial(cb.Evaluator, max_dets=caps)), theirs=partial(loop, rival)
        ).values()
        row(name, f"{ours:.3g} s", f"{theirs:.3g} s", f"{theirs / ours:.0f}x")


def drop_in(names, seed):
    import faster_coco_eval
    import hotcoco
    from faster_coco_eval.utils.pytorch import FasterCocoEvaluator
    from torchmetrics.detection import MeanAveragePrecision

    from cocoeval_bridge import compat
    from cocoeval_bridge.audit.forms import Form

    heading("In other code's place", "what", "workload", "cocoeval-bridge", "the fastest peer", "our speed / its")

    def compared(what, name, repeats, **calls):
        times = best_of(repeats, **calls)
        ours, peer = times.pop("ours"), min(times, key=times.get)
        row(what, name, f"{ours:.3g} s", f"{peer}, {times[peer]:.3g} s", f"{times[peer] / ours:.2f}")

    for name in names or ("tiny", "coco"):
        shape, paths = SHAPES[name], list(map(str, coco_files(name, seed)))

        def from_files(api, shape=shape, paths=paths):
            labels = api.COCO(paths[0])
            job = api.COCOeval(labels, labels.loadRes(paths[1]), shape.task)
            job.evaluate(), job.accumulate(), job.summarize()

        calls = {peer: partial(from_files, import_module(peer)) for peer in ("hotcoco", "ultrafast_pycocotools")}
        compared("`compat`, from files to `stats`", name, 5, ours=partial(from_files, compat), **calls)
        if shape.task != "bbox":
            continue
        run = cb.load(*paths)
        with Form().arguments(run) as ((found, _), _):
            outputs = [
                (key, {"boxes": each["boxes"].float(), "scores": each["scores"].float(), "labels": each["labels"] + 1})
                for key, each in zip(run.images.ids, found, strict=True)
            ]

        def in_batches(kind, labels, outputs=outputs):
            evaluator = kind(labels, ["bbox"])
            for start in range(0, len(outputs), 16):
                evaluator.update(dict(outputs[start : start + 16]))
            evaluator.synchronize_between_processes(), evaluator.accumulate(), evaluator.summarize()

        with contextlib.redirect_stdout(io.StringIO()):
            kinds = {"ours": compat, "hotcoco": hotcoco}
            calls = {key: partial(in_batches, api.CocoEvaluator, api.COCO(paths[0])) for key, api in kinds.items()}
            labels = faster_coco_eval.COCO(paths[0])
        compared(
            "`CocoEvaluator`, in batches of 16",
            name,
            3,
            **calls,
            faster_coco_eval=partial(in_batches, FasterCocoEvaluator, labels),
        )

    run = cb.load(*coco_files("masks", seed), task="segm").on_images(np.arange(160))
    with Form().arguments(run) as (sides, _):

        def streamed(make):
            metric = make()
            metric.warn_on_many_detections = False
            for start in range(0, len(run.images), 16):
                metric.update(*(side[start : start + 16] for side in sides))
            metric.compute()

        backends = ("pycocotools", "faster_coco_eval")
        calls = {
            f"torchmetrics with {each}": partial(MeanAveragePrecision, iou_type="segm", backend=each)
            for each in backends
        }
        calls["ours"] = partial(cb.Evaluator, task="segm")
        compared(
            "`Evaluator` on bitmaps", "160 of masks", 2, **{key: partial(streamed, each) for key, each in calls.items()}
        )


def convert(_, seed):
    heading(
        "YOLO labels and text predictions, whole processes",
        "images",
        "`convert`",
        "globox, loading only",
        "supervision, loading only",
    )
    for images in (128, 5000, 50_000):
        folder, repeats = yolo_folder(images, seed), 3
        command = (*PRODUCT, "convert", folder / "data.yaml", folder / "predictions", "--out", "converted")
        ours = process(*command, repeats=repeats)._replace(
            megabytes=process(*command, memory=True).megabytes * (images > 128)
        )
        theirs = [
            process(*PEER_SCRIPT, peer, folder, repeats=repeats).seconds
            for peer in ("globox", "supervision")
            if images <= 5000
        ]
        row(
            f"{images:,}", ours, *([f"{each:.3g} s ({each / ours.seconds:.1f}x)" for each in theirs] or ["not run"] * 2)
        )


def paper_of(given, folder):
    truth, results, _, task, _, caps = map(str, given)
    described = {
        "datasets": {"set": {"gt": truth, "task": task, "max_dets": caps}},
        "methods": {name: {"set": results} for name in ("one", "other")},
    }
    (path := Path(folder, "paper.yaml")).write_text(json.dumps(described))
    return path


def commands(names, seed):
    names = names or ("tiny", "coco", "masks", "keypoints")
    heading("Other commands, whole processes, with pycocotools' result cached", "command", *names)
    candidate = f"{Path(__file__).with_name('candidates.py')}:"
    with tempfile.TemporaryDirectory() as folder:

        def each_workload(title, build):
            row(title, *(process(*build(name, arguments(name, seed)), cache=folder) for name in names))

        each_workload("`verify`, uncached", lambda name, given: (*PRODUCT, "verify", *given))
        each_workload("`verify`", lambda name, given: (*PRODUCT, "verify", *given))
        each_workload("`verify --out`", lambda name, given: (*PRODUCT, "verify", *given, "--out", f"{folder}/{name}"))
        each_workload("`reproduce` (never cached)", lambda name, given: (*PRODUCT, "reproduce", f"{folder}/{name}"))
        each_workload(
            "`verify --bootstrap 1000`", lambda name, given: (*PRODUCT, "verify", *given, "--bootstrap", 1000)
        )
        each_workload("`explain`", lambda name, given: (*PRODUCT, "explain", *given, "--from", "ultralytics"))
        each_workload("`report`", lambda name, given: (*PRODUCT, "report", *given, "--out", f"{folder}/{name}"))
        row(
            "size of report.html",
            *(f"{Path(folder, name, 'report.html').stat().st_size / 1e6:.1f} MB" for name in names),
        )
        each_workload("`compare` of two", lambda name, given: (*PRODUCT, "compare", *given, given[1]))
        each_workload("`table` of two methods", lambda name, given: (*PRODUCT, "table", paper_of(given, folder)))
        plugin = ("--cocoeval-gt", "--cocoeval-pred", "--cocoeval-task", "--cocoeval-max-dets")
        each_workload(
            "pytest plugin",
            lambda name, given: (
                sys.executable,
                "-m",
                "pytest",
                *map("{}={}".format, plugin, [*given[:2], *given[3::2]]),
            ),
        )
        wrong = (*PRODUCT, "verify", "--candidate", candidate + "all_point")
        row(
            "`verify --candidate`, with a witness",
            *(
                process(*wrong, *arguments(name, seed), cache=folder, status=1) if name in BOX_SHAPES else ""
                for name in names
            ),
        )
    blank = [""] * (len(names) - 1)
    row("`audit` of a right function", process(*PRODUCT, "audit", candidate + "right"), *blank)
    row("`audit` of a wrong one", process(*PRODUCT, "audit", candidate + "all_point", status=1), *blank)
    row("`--help`", process(*PRODUCT, "--help", repeats=5), *blank)


def api(names, seed):
    heading(
        "API calls on a loaded run",
        "workload",
        "`score`",
        "as `ultralytics`",
        "as `voc12`",
        "`explain`, beyond `verify`",
        "all `diagnose` tables",
        "1,000 replicates",
    )
    from cocoeval_bridge.analysis.uncertainty import uncertainty
    from cocoeval_bridge.workflows.explain import explanation_if_known

    for name in names or ("tiny", "coco", "masks", "hd-masks", "keypoints"):
        run = cb.load(*coco_files(name, seed), task=SHAPES[name].task)
        conventions = {each: partial(cb.score, run, convention=each) for each in ("coco", "ultralytics", "voc12")}

        def tables(run=run):
            found = cb.diagnose(run)
            return found.reading(), found.confusion(), found.confidence_curves(), found.per_image(), found.overlaps()

        verification = cb.verify(run)
        explain = partial(explanation_if_known, verification, "ultralytics", None)
        times = best_of(3, **conventions, explain=explain, tables=tables)
        times |= best_of(1, replicates=partial(uncertainty, run, verification.engine, 1000, 0, lambda share: None))
        row(name, *(f"{each:.3g} s" for each in times.values()))


SECTIONS = {each.__name__: each for each in (engine, files, verify, tasks, streaming, drop_in, convert, commands, api)}


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--workloads", type=lambda text: text.split(","), help=f"some of {','.join(SHAPES)}")
    parser.add_argument(
        "--seed", type=int, default=int(np.random.default_rng().integers(1000)), help="default: a new one"
    )
    given = parser.parse_args()
    packages = (
        "torch",
        "numpy",
        "pycocotools",
        *peers.RUST,
        "faster_coco_eval",
        "torchmetrics",
        "globox",
        "supervision",
    )
    print(f"Seed {given.seed}, {os.cpu_count()} cores, {', '.join(f'{each} {version(each)}' for each in packages)}")
    for section in given.sections or SECTIONS:
        SECTIONS[section](given.workloads, given.seed)


if __name__ == "__main__":
    main()
