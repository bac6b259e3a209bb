"""Our `ultralytics` convention beside the installed Ultralytics' own matching and AP functions."""

import sys
from importlib.metadata import version

import numpy as np

import cocoeval_bridge as cb
from cocoeval_bridge.audit.adapters import ultralytics
from cocoeval_bridge.audit.candidate import Candidate
from cocoeval_bridge.core.options import checked
from devtools.workloads import Shape, as_coco

SHAPES = (Shape(40, 6, 7, 60), Shape(12, 2, 60, 200, side=150, even=True), Shape(30, 20, 3, 9))


def with_distinct_scores(results):
    """Scores that stay distinct in float32, in the same order."""
    ranks = np.argsort(np.argsort([each["score"] for each in results], kind="stable")) + 1
    return [
        each | {"score": float(np.float32((rank / (len(ranks) + 1)) ** 3))}
        for each, rank in zip(results, ranks, strict=True)
    ]


def largest_gap(seed, convention):
    """Over each class's AP at each threshold, and P, R and F1, on one generated run."""
    truth, results = as_coco(SHAPES[seed % len(SHAPES)], seed)
    run, answers = cb.load(truth, with_distinct_scores(results)), []
    call = Candidate(lambda *sides: answers.append(ultralytics(*sides)) or 0, "", checked({}))(run)
    assert not call.fault, call.fault
    (theirs,), ours = answers, cb.score(run, convention=convention)
    table = ours.ap[..., 0, -1].T
    assert np.flatnonzero(~np.isnan(table[:, 0])).tolist() == theirs["classes"].tolist()
    gaps = [abs(ours.stats[key] - theirs[key]) for key in ("P", "R", "F1")]
    return max(*gaps, np.abs(table[theirs["classes"]] - theirs["ap_per_class_per_threshold"]).max())


if __name__ == "__main__":
    release = version("ultralytics")
    worst = max(largest_gap(seed, f"ultralytics@{release}") for seed in range(60))
    print(f"ultralytics {release}: largest gap {worst:.1e} on 60 runs")
    sys.exit(int(worst > 1e-9))
