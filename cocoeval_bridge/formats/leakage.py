"""Validation images that the model was also trained on."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cocoeval_bridge.findings import Findings, InputError, counted, listed
from cocoeval_bridge.formats.folders import base_name
from cocoeval_bridge.formats.layouts import Layout

ROBOFLOW_MARK = ".rf."


def check_leakage(layout: Layout, split: str, scored: Sequence[str], findings: Findings) -> None:
    if split == "train" or "train" not in layout.splits:
        return
    with suppress(InputError, OSError):  # the training split need not be at hand
        same_place = layout.splits["train"] == layout.splits[split]
        training = scored if same_place else layout.files("train", Findings())
        if training == scored:
            message = f"The train and {split} splits are the same images, so this does not measure unseen data."
            findings.add("train-is-val", message)
            return
        sources = {_source(path) for path in training} - {None}
        seen = {path for path in scored if _source(path) in sources} | (set(scored) & set(training))
        if not layout.is_voc:
            seen |= _same_content([path for path in scored if path not in seen], training)
        if seen:
            findings.add(
                "train-val-overlap",
                f"{counted(len(seen), 'image')} of {split} ({listed(sorted(map(base_name, seen)), shown=3)}) "
                "also stand in "
                "train, with the same content or as Roboflow copies of one source. That inflates AP; split by source.",
            )


def _source(path: str) -> str | None:
    source, mark, _ = base_name(path).partition(ROBOFLOW_MARK)
    return source if mark else None


def _same_content(scored: Sequence[str], training: Sequence[str]) -> set[str]:
    """Only files whose sizes and then whose first bytes coincide are read whole."""

    def head(path: str) -> bytes:
        with Path(path).open("rb") as file:
            return hashlib.sha256(file.read(4096)).digest()

    def whole(path: str) -> bytes:
        return hashlib.sha256(Path(path).read_bytes()).digest()

    for fingerprint in (os.path.getsize, head, whole):
        own, other = ({path: fingerprint(path) for path in paths} for paths in (scored, training))
        shared = set(own.values()) & set(other.values())
        scored, training = ([path for path, mark in marks.items() if mark in shared] for marks in (own, other))
    return set(scored)
