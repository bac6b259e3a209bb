"""What a model costs: as `val` recorded it beside the predictions, or from a CSV."""

from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from cocoeval_bridge.core.findings import InputError, listed, refusal
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.formats.syntax.csv_text import read_csv
from cocoeval_bridge.formats.syntax.json_data import JsonText

FILE_NAME = "model.json"
COSTS = ("parameters", "gflops", "size_mb", "latency_ms")
NUMBERS = {**dict.fromkeys((*COSTS, "latency_std_ms"), float), "input_size": int, "batch": int}  # in a CSV
SPELLINGS = {
    "model": "name", "params": "parameters", "latency": "latency_ms", "size": "size_mb", "imgsz": "input_size",
    "batch_size": "batch",
}  # fmt: skip


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    name: str
    parameters: float | None = None
    gflops: float | None = None
    size_mb: float | None = None
    latency_ms: float | None = None  # for one image: preprocessing, inference and postprocessing
    latency_std_ms: float | None = None  # its deviation from batch to batch
    ultralytics: str | None = None
    input_size: int | None = None
    device: str | None = None
    batch: int | None = None
    printed: dict[str, float] = {}  # the trainer's own mAP50-95, by task
    objects: int | None = None  # how many that was on, which tells a run of only some classes or images

    def conditions(self) -> str:
        """What the costs were measured under, as far as that is known."""
        parts = {"input size {}": self.input_size, "batch size {}": self.batch, "on {}": self.device}
        return ", ".join(words.format(value) for words, value in parts.items() if value)


def card_beside(run: Run) -> ModelCard | None:
    """The card that `val` left with these predictions. Another program's model.json is none."""
    predictions = run.source.predictions
    if predictions is None or predictions != predictions.with_name("predictions.json"):
        return None
    if not (path := predictions.with_name(FILE_NAME)).is_file():
        return None
    text = JsonText.of_file(path)
    try:
        is_ours = "format_version" in text.decode(dict[str, text.deferred], "")  # type: ignore[name-defined]
    except InputError:
        return None
    return text.decode(ModelCard, "`val` writes this file.") if is_ours else None


def completed(measured: ModelCard | None, given: ModelCard | None) -> ModelCard | None:
    """What a CSV gives, and for the rest what `val` measured. A given latency was not got on the measured device."""
    if not (measured and given):
        return given or measured
    own = {name: value for name in (*NUMBERS, "device") if (value := getattr(given, name)) is not None}
    of_latency = dict.fromkeys(("latency_std_ms", "device", "batch") if given.latency_ms else ())
    return msgspec.structs.replace(measured, **(of_latency | own))


def costs_of(names: Collection[str], path: Path, others_allowed: bool) -> dict[str, ModelCard]:
    """The cards that a CSV has for these models. Unless `others_allowed`, a row for any other is taken for a slip."""
    cards = _read_costs(path)
    unknown = [repr(name) for name in cards if name not in names]
    if len(unknown) == len(cards):
        raise refusal("bad-option", f"{path.name} names none of the models: {listed(names)}. Use these names in it.")
    if unknown and not others_allowed:
        problem = f"has costs for {listed(unknown)}, but the methods are {listed(names)}"
        raise refusal("bad-option", f"{path.name} {problem}. Correct the name, or remove its row.")
    return {name: card for name, card in cards.items() if name in names}


def _read_costs(path: Path) -> dict[str, ModelCard]:
    """Cards by name, from a CSV with `name` and any of the columns in NUMBERS, and `device`."""
    (first_line, titles), *body = read_csv(path)
    header = [cell.lower().replace(" ", "_") for cell in titles]
    header = [SPELLINGS.get(cell, cell) for cell in header]
    if "name" not in header or not set(header) & set(COSTS):
        message = f"must be a header with `name` and any of {listed(COSTS)}."
        raise refusal("corrupt-row", f"{path.name}:{first_line} {message}")
    cards = {}
    for line, row in body:
        card = _card_from(dict(zip(header, row, strict=False)))
        if card is None or card.name in cards or any(row[len(header) :]):
            wanted = "a name of its own and plain positive numbers with a decimal point, with no units or separators"
            raise refusal("corrupt-row", f"{path.name}:{line} needs {wanted}.")
        cards[card.name] = card
    return cards


def _card_from(cells: Mapping[str, str]) -> ModelCard | None:
    """From a row's cells by their columns. None if the name is missing, or a number is not plain and positive."""
    try:
        numbers = {key: kind(float(cells[key])) for key, kind in NUMBERS.items() if cells.get(key)}
    except (ValueError, OverflowError):
        return None
    if "name" not in cells or not all(0 < value < 1e18 for value in numbers.values()):
        return None
    return ModelCard(name=cells["name"], device=cells.get("device") or None, **numbers)
