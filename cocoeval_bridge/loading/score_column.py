"""Which column of a text prediction is its score."""

import numpy as np

from cocoeval_bridge.core.findings import Findings, counted
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.written import pixel_boxes
from cocoeval_bridge.formats.parsed import ParsedDetections
from cocoeval_bridge.formats.syntax.rows import Rows
from cocoeval_bridge.formats.yolo.predictions import SCORED_BOX
from cocoeval_bridge.formats.yolo.shapes import BOX_COLUMNS, FRAME
from cocoeval_bridge.loading.evidence import confident, decisive, sightings
from cocoeval_bridge.loading.truth import Truth

SAMPLE = 2000


def score_is_second(rows: Rows, image: Ints, truth: Truth, findings: Findings) -> bool:
    """Whether rows of six numbers are `class score cx cy w h`, by where the boxes fall under each reading."""
    if not len(rows) or (rows.width != SCORED_BOX).any():
        return False
    support, inside = [], []
    for score_column, box_column in ((BOX_COLUMNS, 1), (1, 2)):
        best = confident(rows.column(score_column), truth.objects, SAMPLE)
        centred = rows.values[rows.start[best, None] + np.arange(box_column, box_column + 4)]
        boxes = pixel_boxes(centred, FRAME, truth.images.sizes[image[best]])
        support.append(len(sightings(truth.objects, best, image[best], boxes)))
        inside.append((np.abs(centred[:, :2] - 0.5) + centred[:, 2:] / 2 < 0.55).all(axis=1).mean() > 0.95)
    second = decisive(support[1], support[0])
    if not second and not decisive(support[0], support[1]) and not inside[0] and inside[1]:
        second = support[1] > support[0] == 0
        if not second and not findings.refused:
            message = "the score could be the last column or the second."
            remedy = "Say `--score-column last` or `--score-column second`."
            findings.add("ambiguous-score-column", f"{rows.place(0)}: {message} {remedy}")
    if second:
        findings.add("score-second", f"{counted(len(rows), 'row')} read as `class score cx cy w h`, as the boxes show.")
    return second


def check_not_track_ids(parsed: ParsedDetections, findings: Findings) -> None:
    scores = parsed.scores
    if len(scores) and (scores == np.floor(scores)).all() and scores.max() > 1:
        message = "and every other row end in a whole number: a track id, not a score. Validate with save_conf=True."
        findings.add("track-ids", f"{parsed.shapes.place(int(np.argmax(scores)))} {message}")
