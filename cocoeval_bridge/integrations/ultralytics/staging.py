"""A stand-in for the user's data set, for Ultralytics to write its caches and repairs into."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib
import yaml

from cocoeval_bridge.core.file_names import on_disk
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.loading.data_sets import open_layout
from cocoeval_bridge.loading.label_files import find_labels
from cocoeval_bridge.loading.layouts import WorkingFolder

SPLITS = ("train", "val", "test")  # all lead to the same images; `fraction` goes by the name
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"


def stage_dataset(run: Run, folder: Path) -> Path:
    """Link the run's images and copy its labels under `folder`; give a data.yaml that has no `download` key."""
    assert run.images.folder is not None and run.source.ground_truth is not None
    names = run.images.names
    paths = [on_disk(run.images.folder, name).as_posix() for name in names]
    for name, path, label in zip(names, paths, find_labels(paths, names, Findings()), strict=True):
        image = folder / "images" / name
        image.parent.mkdir(parents=True, exist_ok=True)
        _link_or_copy(Path(path), image)
        if label:
            head, _, tail = image.as_posix().rpartition("/images/")  # where Ultralytics will look
            copy = Path(head, "labels", tail).with_suffix(".txt")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(label, copy)

    written = open_layout(run.source.ground_truth, WorkingFolder(Path())).settings
    settings = {"path": str(folder), **dict.fromkeys(SPLITS, "images"), "names": list(run.classes.names)}
    settings |= {
        key: yaml.safe_load(str(written[key]).replace("'", ""))
        for key in ("kpt_shape", "kpt_oks_sigmas", "channels")
        if key in written
    }
    (folder / "data.yaml").write_text(yaml.safe_dump(settings), "utf-8")
    return folder / "data.yaml"


def stage_model(model: Any, folder: Path) -> Path:
    """A `YOLO` object as it now stands, as a file. Its own `save` would round the weights to float16."""
    import torch

    if not isinstance(model.model, torch.nn.Module):  # an exported model, which is a file already
        return Path(model.model)
    path = folder / "model.pt"
    torch.save({"model": model.model, "train_args": {**model.overrides, "task": model.task}}, path)
    return path


def stage_settings(folder: Path) -> Path:
    """An empty settings folder. With fonts in it, Ultralytics does not try to download any."""
    font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    for home in (folder, folder / "Ultralytics"):  # releases differ on which they use
        home.mkdir(parents=True)
        for name in ("Arial.ttf", "Arial.Unicode.ttf"):
            shutil.copyfile(font, home / name)
    return folder


def _link_or_copy(source: Path, target: Path) -> None:
    """Ultralytics rewrites a JPEG that lacks its end marker, and older releases would do so through a link."""
    with source.open("rb") as file:
        is_jpeg = file.read(2) == JPEG_START
        file.seek(-2, 2)
        needs_copy = is_jpeg and file.read(2) != JPEG_END
    if not needs_copy:
        with suppress(OSError):  # Windows grants links to few users
            target.symlink_to(source)
    if not target.exists():
        shutil.copyfile(source, target)
