"""What the input checks say: repairs, notes and refusals, each with a stable code."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from cocoeval_bridge.core.ragged import Ints

Place = Callable[[int], str]  # says where a row stands in its file
Severity = Literal["repaired", "note", "refused"]

REPAIRS = (
    "annotation-id-zero", "annotation-ids", "box-as-corners", "box-format", "boxes-from-shapes", "category-map",
    "degenerate-polygon", "duplicate-label", "empty-results", "extra-images", "extra-model-classes", "field-types",
    "id-types", "image-join", "image-size", "missing-field", "missing-info", "polygon-as-box", "score-second",
    "split-chosen", "stale-path", "two-value-points", "unusable-area", "wrapped-results",
)  # fmt: skip
REFUSALS = (
    "ambiguous-box-format", "ambiguous-category-map", "ambiguous-dataset", "ambiguous-image", "ambiguous-score-column",
    "ambiguous-split", "bad-corners", "bad-dataset", "bad-json", "bad-keypoints", "bad-mask", "bad-option",
    "bad-record", "candidate-failed", "check-failed", "corrupt-row", "missing-file", "no-objects", "no-scores",
    "not-finite", "over-limit", "reference-failed", "unreadable-file", "wrong-split",
)  # fmt: skip
# Refusals where the user may know better, with what `--accept CODE` then does.
ACCEPTABLE = {
    "appended-run": "scores every row",
    "boxes-look-normalised": "takes the values as pixels",
    "boxes-look-xyxy": "scores the coordinates as written",
    "class-order": "scores the classes as they are numbered",
    "crossed-corners": "joins the corners in the order that does not cross",
    "doubled-run": "scores every row",
    "labels-as-predictions": "scores them all the same",
    "letterbox-coordinates": "scores the coordinates as written",
    "looks-like-pose": "reads each row as a polygon",
    "lvis-ground-truth": "scores it by COCO's rules, which is not the LVIS number",
    "mostly-crowds": "scores them as crowds",
    "negative-size": "scores them as pycocotools does",
    "no-labels": "scores every image as background",
    "one-class-run": "scores it as that class",
    "one-image-id": "scores them all on that image",
    "oriented-boxes": "reads each text row as a polygon",
    "out-of-range": "takes the values as fractions of the image",
    "track-ids": "takes the column as scores",
    "unknown-class": "leaves those predictions out",
    "unknown-image": "leaves those predictions out",
}
# After the refusals, what matters most to someone about to publish the number. Notes that were overruled come first,
# and repairs stand between these two lists.
WEIGHTY_NOTES = (
    "converted-labels", "image-cap", "row-order", "patches", "empty-classes", "train-is-val", "train-val-overlap",
    "little-overlap", "partial-coverage", "missing-labels", "confidence-floor", "zeroed-keypoints", "cap-cuts-matches",
    "ignore-class", "ignore-field", "undetected-classes", "orphan-labels", "linked-labels", "default-sigmas",
    "trainer-skips", "check-incomplete",
)  # fmt: skip
LIGHT_NOTES = (
    "few-images", "few-objects", "difficult-objects", "bbox-sizes-differ", "degenerate-detections", "class-imbalance",
)  # fmt: skip
NOTES = (*WEIGHTY_NOTES, *LIGHT_NOTES)
SEVERITY: dict[str, Severity] = {
    **dict.fromkeys(REPAIRS, "repaired"),
    **dict.fromkeys(NOTES, "note"),
    **dict.fromkeys([*REFUSALS, *ACCEPTABLE], "refused"),
}
PLACES_SHOWN = 8
# A message names an option as on the command line, between backticks, which lets `with_keywords` find it.
QUOTED_FLAG = re.compile(r"`--(no-)?([a-z0-9-]+)(?: ([^`]+))?`")
KEYWORDS = {"gt": "ground_truth", "pred": "predictions", "from": "source"}  # where it is not simply the flag's name
SWITCHES = ("class-agnostic", "ap50", "percent", "numpy")  # flags that take no value
# torch, the threading module and the system's loader have no exception of their own for it, only these words.
OUT_OF_MEMORY = re.compile(
    "out of memory|allocate memory|not enough memory|bad_alloc|start new thread|failed to map", re.I
)


@dataclass(frozen=True)
class Finding:
    """One thing that a check saw, with its places and what to do."""

    code: str
    severity: Severity
    message: str


class InputError(Exception):
    """The input gives no trustworthy number. `findings` holds all that the checks saw."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.with_flags = tuple(findings)  # as the command line shows them
        self.findings = tuple(replace(each, message=with_keywords(each.message)) for each in findings)
        super().__init__(self.findings)

    def __reduce__(self) -> tuple[type, tuple[Sequence[Finding]]]:
        return type(self), (self.with_flags,)

    def __str__(self) -> str:
        return "\n".join(f"[{each.code}] {each.message}" for each in self.findings if each.severity == "refused")


def with_keywords(message: str) -> str:
    """A message for a caller in Python: `--task segm` becomes `task="segm"`, and `--no-cache` `cache=False`."""

    def keyword(found: re.Match[str]) -> str:
        negated, flag, value = found.groups()
        name = KEYWORDS.get(flag, flag.replace("-", "_"))
        if negated or flag in SWITCHES:
            return f"`{name}={not negated}`"
        if value is None:
            return f"`{name}`"
        return f"`{name}={value}`" if value.isdigit() else f'`{name}="{value}"`'

    return QUOTED_FLAG.sub(keyword, message)


def finding(code: str, message: str) -> Finding:
    """A finding with the severity that its code has."""
    return Finding(code, SEVERITY[code], message)


def by_weight(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Those that matter most first. Refusals keep their order."""
    order = (*ACCEPTABLE, *WEIGHTY_NOTES, *REPAIRS, *LIGHT_NOTES)
    return tuple(sorted(findings, key=lambda each: -1 if each.severity == "refused" else order.index(each.code)))


def refusal(code: str, message: str) -> InputError:
    """The error to raise where reading cannot go on."""
    return InputError([finding(code, message)])


@contextmanager
def refusing_what_does_not_fit() -> Iterator[None]:
    """Turn running out of memory into a refusal."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError, ImportError) as error:
        if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        message = "The run does not fit in the memory that is free. Free some, or score part of it with `--subset`."
        raise refusal("over-limit", message) from None


def listed(items: Iterable[object], total: int | None = None, shown: int = PLACES_SHOWN) -> str:
    """The first few items and a count of the rest; with `total`, the rest are never produced."""
    names = [str(item) for item in islice(items, None if total is None else shown)]
    rest = (len(names) if total is None else total) - shown
    return ", ".join(names[:shown]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    """'1 image', '2,000 images'."""
    plural = noun + ("es" if noun.endswith(("ss", "x", "tch")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


class Findings:
    """Collects findings while a run is read, so that all faults are reported in one go."""

    def __init__(self, accepted: Collection[str] = ()) -> None:
        self.accepted = accepted
        self.items: list[Finding] = []

    def add(self, code: str, message: str) -> None:
        if code in self.accepted:
            self.items.append(Finding(code, "note", f"{message} Accepted: `--accept {code}` {ACCEPTABLE[code]}."))
        elif code in ACCEPTABLE:
            self.items.append(finding(code, f"{message} If you know better, `--accept {code}` {ACCEPTABLE[code]}."))
        else:
            self.items.append(finding(code, message))

    def add_at(self, code: str, rows: "Ints", place: Place, message: str) -> None:
        """One finding for all of `rows`, if there are any, that starts with their places."""
        if len(rows):
            self.add(code, f"{listed(map(place, rows), len(rows))}: {message}")

    @property
    def refused(self) -> bool:
        return any(each.severity == "refused" for each in self.items)

    def stop_if_refused(self) -> None:
        if self.refused:
            raise InputError(self.items)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep a refusal that ends one part of the reading, so that the other parts are still checked."""
        try:
            yield
        except InputError as error:
            self.items += [each for each in error.with_flags if each not in self.items]
