"""Where the files of a data set's splits are."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_config_path

from cocoeval_bridge.core.file_names import IMAGE_SUFFIXES, absolute, base_name, split_suffix
from cocoeval_bridge.core.findings import Findings, InputError, listed, refusal
from cocoeval_bridge.core.folders import child, files_under, first_child, relocated
from cocoeval_bridge.core.limits import MAX_TEXT_BYTES
from cocoeval_bridge.formats.syntax.text import read_bytes, read_lines, read_text
from cocoeval_bridge.loading.label_files import find_labels

SPLIT_SPELLINGS = {"val": ("val", "valid", "validation"), "test": ("test",), "train": ("train",)}
WHOLE_FOLDER = "all"
MOST_SEARCHES_IN_VAIN = 20


class Listing(NamedTuple):
    """The kind of file that a split is made of."""

    name: str
    suffixes: frozenset[str]
    line_as_path: str  # how a line of a list file becomes a path
    is_pictures: bool = False  # else label files, which stand for their images
    # Its pictures lie in `images` beside the labels' folder, perhaps in subfolders, and give the images their names.
    has_pictures_beside: bool = False


PICTURES = Listing("pictures", IMAGE_SUFFIXES, "{}", is_pictures=True)
VOC_FILES = Listing("VOC", frozenset({".xml"}), "Annotations/{}.xml")
PIXEL_FILES = Listing("rows in pixels", frozenset({".txt"}), "{}.txt")
DOTA_FILES = PIXEL_FILES._replace(name="DOTA", has_pictures_beside=True)
VISDRONE_FILES = DOTA_FILES._replace(name="VisDrone")


@dataclass
class WorkingFolder:
    """Trainers resolve paths against it, so we do too; and a record must then say where it was."""

    path: Path
    was_needed: bool = False


@dataclass(frozen=True)
class Layout:
    """A data set before any of its images or labels are read."""

    source: Path  # the file that describes it, or its folder
    folder: Path
    splits: Mapping[str, Sequence[str]]  # folders or list files, as written
    class_names: Sequence[str] | None  # None: the label files themselves say
    root: str = ""  # data.yaml's `path`
    listing: Listing = PICTURES
    settings: Mapping[str, Any] = field(default_factory=dict)  # all of data.yaml, if that describes it
    working_folder: WorkingFolder = field(default_factory=lambda: WorkingFolder(Path()))

    def usual_splits(self) -> list[str]:
        """The splits that predictions may turn out to belong to."""
        return [name for name in self.splits if re.search("val|test|train", name) or name == WHOLE_FOLDER]

    def split_named(self, name: str) -> str:
        spellings = next((each for each in SPLIT_SPELLINGS.values() if name.lower() in each), (name.lower(),))
        if found := next((each for each in (name.lower(), *spellings) if each in self.splits), None):
            return found
        known = listed(self.usual_splits()) or "none"
        raise refusal("bad-dataset", f"{self.source.name} has no split {name!r}. Its splits: {known}. Use `--split`.")

    def files(self, split: str, findings: Findings) -> list[str]:
        """The split's pictures or label files, as `listing` says: absolute, sorted, each once."""
        own = Findings()
        files = self.files_at_hand(split, own)
        own.stop_if_refused()
        if not files:
            raise refusal(
                "bad-dataset", f"{self.source.name}: split {split} ({listed(self.splits[split])}) has no image."
            )
        findings.items += own.items
        return files

    def files_at_hand(self, split: str, findings: Findings) -> list[str]:
        """Those of `files` that can be found; `findings` is told of the rest."""
        files: set[str] = set()
        for written in self.splits[split]:
            with findings.collecting():
                files.update(self._files_at(self._locate(split, written, findings), findings))
        return sorted(files)

    def place_of(self, split: str) -> Path | None:
        """The split's first folder or list file, if that exists."""
        with suppress(InputError, IndexError):
            return self._locate(split, self.splits[split][0], Findings())
        return None

    def _files_at(self, place: Path, findings: Findings) -> list[str]:
        if place.is_dir():
            return files_under(place, self.listing.suffixes, findings)
        is_picture = split_suffix(place.name)[1] in IMAGE_SUFFIXES
        return [place.as_posix()] if is_picture else self._listed_files(place, findings)

    def _labels_at(self, place: Path) -> dict[str, bytes]:
        """What tells one data set from another: the label files of a split at `place`."""
        with suppress(InputError):
            files = self._files_at(place, Findings())
            labels = find_labels(files, files, Findings())
            return {base_name(label): read_bytes(label, MAX_TEXT_BYTES) for label in labels if label}
        return {}

    def _locate(self, split: str, written: str, findings: Findings) -> Path:
        def found_under(base: Path) -> Path | None:
            root = child(base, self.root) if self.root else base
            # Roboflow writes `../valid/images` for a folder that lies beside the YAML.
            return root and first_child(root, written, re.sub(r"^\.\.[/\\]", "", written))

        working = self.working_folder.path
        bases = [self.folder]
        if self.root:
            bases += [working, self.folder / "datasets", self.folder.parent, *_trainer_folders()]
        elif self.settings and not found_under(self.folder):  # YOLOv5 starts from its own folder, above the YAML's
            bases += [self.folder.parent, working]
        found = [(base, absolute(place)) for base in bases if (place := found_under(base))]
        if len({os.path.realpath(place) for _, place in found}) > 1:
            found = self._one_data_set(split, found, findings)
        place = found[0][1] if found else None
        self.working_folder.was_needed |= bool(found) and found[0][0] is working
        if place is None and (place := relocated(f"{self.root}/{written}", [self.folder])):
            message = (
                f"the path given for {split} does not exist here; {place.relative_to(self.folder)} beside it was read."
            )
            findings.add("stale-path", f"{self.source.name}: {message}")
        if place is None:
            under = f" under {self.root} or" if self.root else ""
            raise refusal(
                "missing-file",
                f"{self.source.name}: split {split} is {written}, which does not exist{under} beside that file. "
                "Put the images there or correct the path; nothing is ever downloaded.",
            )
        return self._as_the_trainer_follows(absolute(place), findings)

    def _one_data_set(self, split: str, found: list[tuple[Path, Path]], findings: Findings) -> list[tuple[Path, Path]]:
        """Those of several (base, place) that have labels. They must all have the same."""
        labels = {place: self._labels_at(place) for _, place in found}
        found = [each for each in found if labels[each[1]]] or found
        first = found[0][1]
        if other := next((place for _, place in found if labels[place] != labels[first]), None):
            findings.add(
                "ambiguous-dataset",
                f"{self.source.name}: split {split} is both at {first} and, with other labels, at {other}. Trainers "
                "differ on which they take. Make `path` absolute.",
            )
        return found

    def _as_the_trainer_follows(self, place: Path, findings: Findings) -> Path:
        """The trainers follow a link in a split's own path before they look for the labels beside it."""
        target, home = Path(os.path.realpath(place)), Path(os.path.realpath(self.folder))
        if not self.settings or target in (place, home / os.path.relpath(place, self.folder)):
            return place
        at_target, beside_link = self._labels_at(target), self._labels_at(place)
        if not at_target or at_target == beside_link:
            return place
        if beside_link:
            message = "Its labels differ from those beside the link, and were read, as Ultralytics reads them."
            findings.add("linked-labels", f"{place} leads to {target}. {message}")
        return target

    def _listed_files(self, list_file: Path, findings: Findings) -> list[str]:
        lines = [self.listing.line_as_path.format(line.replace("\\", "/")) for line in read_lines(list_file)]
        bases = [list_file.parent, self.folder, self.working_folder.path]
        homes: dict[str, list[tuple[Path, Path]]] = {}  # for a folder as written: each base that has it, and where
        found: list[str] = []
        missing: list[str] = []
        for line in lines:
            written, _, name = line.rpartition("/")
            if written not in homes:
                homes[written] = [(base, absolute(home)) for base in bases if (home := child(base, written or "."))]
            # Looking in another letter case or place is slow, so it stops once that has failed often.
            is_thorough = len(missing) <= MOST_SEARCHES_IN_VAIN
            places = ((base, child(home, name, any_case=is_thorough)) for base, home in homes[written])
            base, path = next((each for each in places if each[1]), (None, None))
            self.working_folder.was_needed |= base is self.working_folder.path
            if path is None and is_thorough and (path := relocated(line, bases[:2])):
                homes[written].append((list_file.parent, absolute(path.parent)))
            if path is None:
                missing.append(line)
            else:
                found.append(absolute(path).as_posix())
        if missing:
            message = (
                f"{list_file.name} lists files that do not exist, such as {listed(missing[:3])}. Correct the list."
            )
            findings.add("missing-file", message)
        return found


def _trainer_folders() -> list[Path]:
    """Ultralytics' `datasets_dir` setting, which it tries a relative `path` against."""
    homes = [user_config_path("Ultralytics", False, roaming=True)]
    if chosen := os.environ.get("YOLO_CONFIG_DIR"):
        homes = [Path(chosen).expanduser() / "Ultralytics", Path(chosen).expanduser()]  # releases differ
    for home in homes:
        with suppress(InputError, ValueError, KeyError, TypeError):  # it is not installed, or would reset the settings
            return [Path(json.loads(read_text(home / "settings.json"))["datasets_dir"])]
    return []
