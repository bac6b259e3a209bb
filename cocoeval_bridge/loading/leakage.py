"""Validation images that the model was also trained on."""

import hashlib
import os
import stat
from collections.abc import Callable, Sequence

from cocoeval_bridge.core.file_names import base_name
from cocoeval_bridge.core.findings import Findings, InputError, counted, listed
from cocoeval_bridge.core.limits import MAX_JSON_BYTES
from cocoeval_bridge.formats.syntax.text import opened
from cocoeval_bridge.loading.layouts import Layout

ROBOFLOW_MARK = ".rf."
HEAD_BYTES = 4096


def check_leakage(layout: Layout, split: str, scored: Sequence[str], remarks: list[str], findings: Findings) -> None:
    """Compare with as much of the train split as can be read, and say what could not be."""
    if split == "train" or "train" not in layout.splits:
        return
    faults = Findings()
    training = scored if layout.splits["train"] == layout.splits[split] else layout.files_at_hand("train", faults)
    if not training:  # people often fetch only the split that they score
        remarks.append(f"The train split's images are not here, so they were not compared with {split}'s.")
        return
    if training == scored:
        message = f"The train and {split} splits are the same images, so this does not measure unseen data."
        findings.add("train-is-val", message)
        return

    sources = {_source(path) for path in training} - {None}
    seen = {path for path in scored if _source(path) in sources} | (set(scored) & set(training))
    unreadable: list[str] = []
    if layout.listing.is_pictures:
        seen |= _same_content([path for path in scored if path not in seen], training, unreadable)
    if seen:
        findings.add(
            "train-val-overlap",
            f"{counted(len(seen), 'image')} of {split} ({listed(sorted(map(base_name, seen)), shown=3)}) also stand "
            "in train, with the same content or as Roboflow copies of one source. That inflates AP; split by source.",
        )
    gaps = [each.message for each in faults.items if each.severity != "repaired"]
    gaps += [f"{listed(map(base_name, unreadable), shown=3)} cannot be read."] if unreadable else []
    if gaps:
        findings.add("check-incomplete", f"Only part of train was compared with {split}: {' '.join(gaps[:3])}")


def _source(path: str) -> str | None:
    """The picture that a Roboflow file is an augmented copy of."""
    source, mark, _ = base_name(path).partition(ROBOFLOW_MARK)
    return source if mark else None


def _same_content(scored: Sequence[str], training: Sequence[str], unreadable: list[str]) -> set[str]:
    """Only files whose sizes and then whose first bytes coincide are read whole."""

    def size(path: str) -> int:
        status = os.stat(path)  # noqa: PTH116 - making a Path of each would take longer than the call
        if not stat.S_ISREG(status.st_mode):
            raise OSError
        return status.st_size

    def checksum(path: str, length: int = -1) -> bytes:
        with opened(path, MAX_JSON_BYTES) as file:
            return hashlib.sha256(file.read(length)).digest()

    def marks_of(paths: Sequence[str], fingerprint: Callable[[str], object]) -> dict[str, object]:
        marks = {}
        for path in paths:
            try:
                marks[path] = fingerprint(path)
            except (InputError, OSError):
                unreadable.append(path)
        return marks

    for fingerprint in (size, lambda path: checksum(path, HEAD_BYTES), checksum):
        own, other = marks_of(scored, fingerprint), marks_of(training, fingerprint)
        shared = set(own.values()) & set(other.values())
        scored, training = ([path for path, mark in marks.items() if mark in shared] for marks in (own, other))
    return set(scored)
