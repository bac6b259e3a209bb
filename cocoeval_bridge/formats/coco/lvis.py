"""What an LVIS annotation file has beyond COCO's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cocoeval_bridge.benchmarks.lvis import FREQUENCIES, Lvis
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.limits import MAX_ID
from cocoeval_bridge.core.run import ImageChecks, LabelFormat
from cocoeval_bridge.formats.parsed import ParsedTruth
from cocoeval_bridge.formats.syntax.json_data import JsonData

LVIS_JSON = LabelFormat("LVIS JSON", has_ids=True, has_areas=True, is_described_by_name=True)
IMAGE_FIELDS = ("neg_category_ids", "not_exhaustive_category_ids")  # in the order of `ImageChecks`
REFUSAL = "lvis-ground-truth"


def with_lvis_fields(
    parsed: ParsedTruth, data: JsonData, images: Sequence[Any], categories: Sequence[Any], findings: Findings
) -> ParsedTruth:
    lacking = [f"`{name}` in an image" for name in IMAGE_FIELDS if any(getattr(each, name) is None for each in images)]
    if any(each.frequency not in FREQUENCIES for each in categories):
        lacking.append("a `frequency` of r, c or f in a category")
    if lacking or REFUSAL in findings.accepted:
        findings.add(REFUSAL, f"{parsed.name} is LVIS ground truth{f', but lacks {lacking[0]}' if lacking else ''}.")
        return parsed
    lists = (
        data.parts([getattr(each, name) for each in images]).decode(list[list[int]], f"`{name}` lists category ids.")
        for name in IMAGE_FIELDS
    )
    usable = ([[key for key in keys if abs(key) <= MAX_ID] for keys in each] for each in lists)
    # Version 1 has no file names, and those of version 0.5 are not the ones in COCO's folders.
    urls = ["/".join(each.coco_url.split("/")[-2:]) if isinstance(each.coco_url, str) else "" for each in images]
    return replace(
        parsed,
        format=LVIS_JSON,
        benchmark=Lvis.name,
        image_names=[url or name for url, name in zip(urls, parsed.image_names, strict=True)],
        image_checks=list(map(ImageChecks, *usable)),
        class_frequencies=[each.frequency for each in categories],
        fields={**parsed.fields, "iscrowd": np.nan_to_num(parsed.fields["iscrowd"])},  # it has no crowds to state
    )
