"""Writing a job's files into the folder that the user chose, and never over an input."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from cocoeval_bridge.files import Content, write_atomically
from cocoeval_bridge.findings import refusal
from cocoeval_bridge.formats.coco_export import ground_truth_json, id_maps_json, results_in_parts
from cocoeval_bridge.run import Run

Files = Mapping[str, Content]
ID_MAPS = "id_maps.json"


def write_files(folder: Path, files: Files, runs: Iterable[Run] = (), others: Iterable[Path | None] = ()) -> list[Path]:
    """Nothing is written if any of the files is an input of `runs`, or one of `others`."""
    sources = [run.source for run in runs]
    inputs = [path for each in sources for path in (each.ground_truth, each.predictions, *each.options.values())]
    inputs += others
    for name in files:
        target = folder / name
        if target.exists() and any(
            isinstance(path, Path) and path.exists() and target.samefile(path) for path in inputs
        ):
            raise refusal("bad-option", f"{target} is an input and would be overwritten. Choose another --out.")
    try:
        return [write_atomically(folder / name, content) for name, content in files.items()]
    except OSError as error:
        raise refusal("bad-option", f"{folder} cannot be written to: {error.strerror}. Choose another --out.") from None


def check_own_folder(folder: Path, names: Iterable[str], mark: str) -> None:
    """Other programs write a predictions.json too; only a folder with our `mark` file holds ours."""
    for name in names:
        if (folder / name).exists() and not (folder / mark).exists():
            raise refusal(
                "bad-option", f"{folder / name} is not this command's and would be lost. Choose another --out."
            )


def coco_files(run: Run, with_predictions: bool = True) -> dict[str, Content]:
    files: dict[str, Content] = {ID_MAPS: id_maps_json(run), "ground_truth.json": ground_truth_json(run)}
    return files | ({"predictions.json": results_in_parts(run, rasterise=True)} if with_predictions else {})


def convert(run: Run, folder: Path, with_predictions: bool = True) -> list[Path]:
    """Write the run as the COCO pair and its id maps."""
    files = coco_files(run, with_predictions)
    check_own_folder(folder, files, ID_MAPS)
    return write_files(folder, files, [run])
