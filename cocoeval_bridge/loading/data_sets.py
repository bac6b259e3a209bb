"""What kind of data set a path is: data.yaml, Darknet's obj.data, or a folder of labels in one of five formats."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from cocoeval_bridge.core.file_names import (
    IMAGE_SUFFIXES,
    absolute,
    base_name,
    names_under,
    relative_names,
    split_suffix,
)
from cocoeval_bridge.core.findings import listed, refusal
from cocoeval_bridge.core.folders import child, entries, files_under, first_child, relocated
from cocoeval_bridge.formats import dota, visdrone
from cocoeval_bridge.formats.pixel_rows import look_like_labels
from cocoeval_bridge.formats.syntax.text import first_lines, read_lines, read_text
from cocoeval_bridge.formats.syntax.yaml_text import read_yaml
from cocoeval_bridge.formats.yolo.class_names import NAME_FILES, YAML_SUFFIXES, find_names, names_in, read_names
from cocoeval_bridge.loading.layouts import (
    DOTA_FILES,
    PIXEL_FILES,
    SPLIT_SPELLINGS,
    VISDRONE_FILES,
    VOC_FILES,
    WHOLE_FOLDER,
    Layout,
    WorkingFolder,
)

Splits = dict[str, list[str]]  # as `Layout.splits`
SPLIT_PLACES = ("images/{}", "{}/images", "{}.txt", "{}", "obj_{}_data", "images/{}2017")
NOT_SPLITS = ("path", "names", "nc", "download", "kpt_shape", "flip_idx", "kpt_oks_sigmas", "yaml_file", "channels")
UNKNOWN_ROWS = " Its txt files are not rows of DOTA's, VisDrone's or another known form with class names."


def open_layout(path: Path, working_folder: WorkingFolder) -> Layout:
    """The layout of a data.yaml, an obj.data or a folder."""
    return replace(_of_path(absolute(path)), working_folder=working_folder)


def _of_path(path: Path) -> Layout:
    if path.is_dir():
        return _of_folder(path)
    if path.suffix.lower() == ".data":
        return _of_darknet(path)
    if path.suffix.lower() not in YAML_SUFFIXES:
        raise refusal(
            "bad-dataset", f"{path.name} is not ground truth. Give a data.yaml, a data set folder or COCO JSON."
        )
    settings = read_yaml(path)
    splits = {
        key: [value] if isinstance(value, str) else value
        for key, value in settings.items()
        if key not in NOT_SPLITS and not isinstance(value, dict) and all(isinstance(item, str) for item in value)
    }
    root = settings.get("path", "")
    if not isinstance(root, str):
        raise refusal("bad-dataset", f"{path.name}: `path` must be one folder.")
    return Layout(path, path.parent, splits, names_in(settings, path), root, settings=settings)


def _of_darknet(path: Path) -> Layout:
    pairs = (line.partition("=") for line in read_lines(path) if line[0] not in "#;")
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
    names = relocated(settings.get("names", ""), [path.parent]) or find_names(path.parent)
    if names is None:
        raise refusal("bad-dataset", f"{path.name}: its `names` file does not exist. Put obj.names beside it.")
    splits: Splits = {key: [settings[key]] for key in ("valid", "test", "train") if key in settings}
    return Layout(path, path.parent, splits, read_names(names))


def _of_folder(folder: Path) -> Layout:
    yamls = [Path(entry.path) for entry in entries(folder) if split_suffix(entry.name)[1] in YAML_SUFFIXES]
    described = first_child(folder, "data.yaml", "data.yml", "dataset.yaml", "obj.data")
    if described or len(yamls) == 1:
        return _of_path(described or yamls[0])

    splits = {}
    for split, spellings in SPLIT_SPELLINGS.items():
        if place := first_child(folder, *(pattern.format(each) for each in spellings for pattern in SPLIT_PLACES)):
            splits[split] = [place.relative_to(folder).as_posix()]
    homes = [folder, *(folder / each for places in splits.values() for each in places), folder / "labels"]
    names_file = next(filter(None, map(find_names, homes)), None)
    names = read_names(names_file) if names_file else None

    if (xmls := files_under(folder, {".xml"})) and not (names and first_child(folder, "labels")):
        return _of_voc(folder, splits, names, xmls)
    texts = [path for path in files_under(folder, {".txt"}) if base_name(path).lower() not in NAME_FILES]
    if layout := _of_text_labels(folder, splits, names, texts):
        return layout
    has_dotas_folder = folder.name.lower() == "labeltxt" or child(folder, "labelTxt")
    if names is None or (has_dotas_folder and not child(folder, "labels")):
        _refuse_unreadable_labels(folder, texts)
    if names is None:
        raise refusal(
            "bad-dataset",
            f"{folder} holds no data.yaml, classes.txt, obj.names or VOC XML. Add a classes.txt with one name a line, "
            "or give the data.yaml or COCO JSON itself." + (UNKNOWN_ROWS if texts else ""),
        )
    return Layout(folder, folder, splits or {WHOLE_FOLDER: ["images" if child(folder, "images") else "."]}, names)


def _of_voc(folder: Path, splits: Splits, names: Sequence[str] | None, xmls: Sequence[str]) -> Layout:
    """Its splits are those of ImageSets; else those of `splits` that can hold XML files; else all the files."""
    splits = {
        split: places
        for split, places in splits.items()
        if not (place := folder / places[0]).is_dir() or files_under(place, {".xml"})
    }
    if not splits and (home := relative_names(xmls)[0]).name.lower() == "annotations" and home != folder:
        folder = home.parent
    sets = entries(first_child(folder, "ImageSets/Main") or folder / "ImageSets")
    # A list such as `car_val.txt` is for one class, and no split.
    by_set = {split_suffix(entry.name)[0].lower(): [entry.path] for entry in sets if "_" not in entry.name}
    whole = {WHOLE_FOLDER: ["Annotations" if child(folder, "Annotations") else "."]}
    return Layout(folder, folder, by_set or splits or whole, names, listing=VOC_FILES)


def _of_text_labels(folder: Path, splits: Splits, names: Sequence[str] | None, texts: Sequence[str]) -> Layout | None:
    """If the files `texts` are DOTA's, VisDrone's or other labels in pixels."""
    if dota.look_like_labels(texts):
        places = {split: first_child(folder / each[0], "labelTxt") for split, each in splits.items()}
        splits = {split: [place.relative_to(folder).as_posix()] for split, place in places.items() if place}
        splits = splits or _one_folder(folder, first_child(folder, "labelTxt"), texts, dota.look_like_labels)
        return Layout(folder, folder, splits, names, listing=DOTA_FILES)
    annotations = first_child(folder, "annotations")
    if visdrone.are_its_files(files_under(annotations, {".txt"}) if annotations else texts):
        splits = _one_folder(folder, annotations, texts, visdrone.are_its_files)
        return Layout(folder, folder, splits, None, listing=VISDRONE_FILES)
    # With a class list and pictures it is a YOLO data set, whose labels in pixels are refused as such.
    if look_like_labels(texts) and not (names and files_under(folder, IMAGE_SUFFIXES)):
        return Layout(folder, folder, {WHOLE_FOLDER: ["."]}, names, listing=PIXEL_FILES)
    return None


def _refuse_unreadable_labels(folder: Path, texts: Sequence[str]) -> None:
    """For text files that fit no format: name the cause, if it is their encoding or DOTA's rows with commas."""
    lines = first_lines(texts)
    if any(dota.is_label(line.replace(",", " ")) for line in lines):
        message = "holds DOTA's labels with commas between the values. Separate them with spaces."
        raise refusal("corrupt-row", f"{folder} {message}")
    if not lines:
        for path, name in zip(texts, names_under(folder, texts), strict=True):
            read_text(path, name=name)  # refuses the first that is not merely empty


def _one_folder(
    folder: Path, usual: Path | None, texts: Sequence[str], are_labels: Callable[[Sequence[str]], bool]
) -> Splits:
    """The folder with the labels, as the only split. Data sets ship several versions and splits side by side."""
    by_home: dict[Path, list[str]] = {}
    for path in files_under(usual, {".txt"}) if usual else texts:
        by_home.setdefault(Path(path).parent, []).append(path)
    homes = [home.relative_to(folder).as_posix() for home, paths in sorted(by_home.items()) if are_labels(paths)]
    if len(homes) > 1:
        raise refusal("bad-dataset", f"{folder} holds several folders of labels: {listed(homes)}. Give one.")
    return {WHOLE_FOLDER: homes or ["."]}
