"""What kind of data set a path is: data.yaml, Darknet's obj.data, or a folder of YOLO, VOC, DOTA or pixel labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from cocoeval_bridge.core.file_names import IMAGE_SUFFIXES, absolute, base_name, relative_names, split_suffix
from cocoeval_bridge.core.findings import listed, refusal
from cocoeval_bridge.core.folders import child, entries, files_under, first_child, relocated
from cocoeval_bridge.formats import dota, visdrone
from cocoeval_bridge.formats.pixel_rows import look_like_labels
from cocoeval_bridge.formats.syntax.text import read_lines
from cocoeval_bridge.formats.syntax.yaml_text import read_yaml
from cocoeval_bridge.formats.yolo.class_names import NAME_FILES, YAML_SUFFIXES, find_names, names_in, read_names
from cocoeval_bridge.loading.layouts import SPLIT_SPELLINGS, TEXT_FILES, VOC_FILES, WHOLE_FOLDER, Layout, WorkingFolder

SPLIT_PLACES = ("images/{}", "{}/images", "{}.txt", "{}", "obj_{}_data", "images/{}2017")
NOT_SPLITS = ("path", "names", "nc", "download", "kpt_shape", "flip_idx", "kpt_oks_sigmas", "yaml_file", "channels")
UNKNOWN_ROWS = " Its txt files are not UTF-8 rows of DOTA's, VisDrone's or another known form with class names."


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
    splits: dict[str, list[str]] = {key: [settings[key]] for key in ("valid", "test", "train") if key in settings}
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
        splits = {
            split: places
            for split, places in splits.items()
            if not (place := folder / places[0]).is_dir() or files_under(place, {".xml"})
        }
        if not splits and (home := relative_names(xmls)[0]).name.lower() == "annotations" and home != folder:
            folder = home.parent
        sets = entries(first_child(folder, "ImageSets/Main") or folder / "ImageSets")
        by_set = {split_suffix(entry.name)[0].lower(): [entry.path] for entry in sets if "_" not in entry.name}
        whole = {WHOLE_FOLDER: ["Annotations" if child(folder, "Annotations") else "."]}
        return Layout(folder, folder, by_set or splits or whole, names, listing=VOC_FILES)
    texts = [path for path in files_under(folder, {".txt"}) if base_name(path).lower() not in NAME_FILES]
    if dota.look_like_labels(texts):
        places = {split: first_child(folder / each[0], "labelTxt") for split, each in splits.items()}
        by_split = {split: [place.relative_to(folder).as_posix()] for split, place in places.items() if place}
        whole = by_split or _one_folder(folder, first_child(folder, "labelTxt"), texts, dota.look_like_labels)
        return Layout(folder, folder, whole, names, listing=TEXT_FILES)
    if visdrone.are_its_files(files_under(own, {".txt"}) if (own := first_child(folder, "annotations")) else texts):
        return Layout(folder, folder, _one_folder(folder, own, texts, visdrone.are_its_files), None, listing=TEXT_FILES)
    if look_like_labels(texts) and not (names and files_under(folder, IMAGE_SUFFIXES)):
        return Layout(folder, folder, {WHOLE_FOLDER: ["."]}, names, listing=TEXT_FILES)
    if names is None:
        raise refusal(
            "bad-dataset",
            f"{folder} holds no data.yaml, classes.txt, obj.names or VOC XML. Add a classes.txt with one name a line, "
            "or give the data.yaml or COCO JSON itself." + UNKNOWN_ROWS * bool(texts),
        )
    return Layout(folder, folder, splits or {WHOLE_FOLDER: ["images" if child(folder, "images") else "."]}, names)


def _one_folder(
    folder: Path, usual: Path | None, texts: Sequence[str], are_labels: Callable[[Sequence[str]], bool]
) -> dict[str, list[str]]:
    """The folder with the labels, as the only split. Data sets ship several versions and splits side by side."""
    by_home: dict[Path, list[str]] = {}
    for path in files_under(usual, {".txt"}) if usual else texts:
        by_home.setdefault(Path(path).parent, []).append(path)
    homes = [home.relative_to(folder).as_posix() for home, paths in sorted(by_home.items()) if are_labels(paths)]
    if len(homes) > 1:
        raise refusal("bad-dataset", f"{folder} holds several folders of labels: {listed(homes)}. Give one.")
    return {WHOLE_FOLDER: homes or ["."]}
