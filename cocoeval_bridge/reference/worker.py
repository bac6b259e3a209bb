"""With `scorers`, the only code that calls pycocotools. It runs as a script, and answers jobs from its input.

It imports nothing of this package, so a worker starts quickly and shares no code with the engine. Its arguments are
the line that marks where its answers begin, and then the folders in which packages are installed.
"""

import base64
import contextlib
import gc
import hashlib
import os
import pickle
import pkgutil
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

SOURCES = ("pycocotools", "pycocotools.coco", "pycocotools.cocoeval", "pycocotools.mask")
ARRAYS = ("precision", "recall", "scores", "integral", "weights")  # the last two are a subclass's
OUTCOME = ("dtScores", "dtMatches", "dtIgnore", "gtIgnore")  # all that `accumulate` reads of an image


def identify() -> dict[str, str]:
    """Which pycocotools this process has imported. Raises unless that is the installed release, as it was installed."""
    files = [Path(import_module(name).__file__ or "") for name in SOURCES]
    home = files[0].parent.parent
    installed = next(iter(metadata.distributions(name="pycocotools", path=[str(home)])), None)
    if installed is None or any(file.parent != home / "pycocotools" for file in files):
        raise ImportError(f"{files[0].parent} is not the pycocotools package, but stands under its name")
    recorded = {str(each): each.hash for each in installed.files or () if each.hash}
    if not recorded and not installed.read_text("INSTALLER"):  # a system's package manager keeps the checksums itself
        raise ImportError(f"{files[0].parent} was not put there by an installer, so it cannot be checked")
    for file in files if recorded else ():
        wanted = recorded.get(f"pycocotools/{file.name}")
        if wanted is None or wanted.value != _checksum(wanted.mode, file.read_bytes()):
            raise ImportError(f"{file} was edited or replaced after pycocotools was installed")

    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    for method in (COCO.loadRes, COCOeval.evaluate, COCOeval.evaluateImg, COCOeval.accumulate):
        if not getattr(method, "__module__", "").startswith("pycocotools."):
            raise ImportError(f"{files[0].parent} hands its work to another package")
    sources = _checksum("sha256", b"".join(file.read_bytes() for file in files))
    return {"version": installed.version, "sources": sources, "numpy": import_module("numpy").__version__}


def _checksum(algorithm: str, content: bytes) -> str:
    """As an installer writes it into a package's RECORD file."""
    return base64.urlsafe_b64encode(hashlib.new(algorithm, content).digest()).rstrip(b"=").decode()


def score(results: bytes | str, **setting: Any) -> dict[str, Any]:
    """COCOeval's arrays. `results` is JSON text or the path to it, and `setting` is as for `_evaluation`."""
    evaluation = _evaluation(results, **setting)
    evaluation.evaluate()
    return _accumulated(evaluation)


def match(results: bytes, **setting: Any) -> dict[str, Any]:
    """The first half of `score`, for some of a class's images: each one's outcome in every size range."""
    evaluation = _evaluation(results, **setting, is_part=True)
    evaluation.evaluate()
    images = evaluation.params.imgIds
    outcomes = [{key: each[key] for key in OUTCOME} for each in evaluation.evalImgs]  # by size range, then by image
    by_image = {image: outcomes[place :: len(images)] for place, image in enumerate(images)}
    return {"matched": pickle.dumps(by_image, pickle.HIGHEST_PROTOCOL)}  # the caller only passes it on


def accumulate(matched: list[bytes], **setting: Any) -> dict[str, Any]:
    """The second half of `score`, from what `match` made of all the class's images."""
    evaluation = _evaluation(b"[]", **setting)
    params = evaluation._paramsEval = evaluation.params  # as `evaluate` leaves it
    by_image = {image: outcomes for part in matched for image, outcomes in pickle.loads(part).items()}
    evaluation.evalImgs = [by_image[image][area] for area in range(len(params.areaRng)) for image in params.imgIds]
    return _accumulated(evaluation)


STEPS: dict[str, Callable[..., dict[str, Any]]] = {"score": score, "match": match, "accumulate": accumulate}


def _evaluation(
    results: bytes | str, truth: bytes | str, scorer: str, task: str, params: dict[str, Any], is_part: bool = False
) -> Any:
    """`scorer`, which is COCOeval or a subclass as `module:class`, ready to evaluate."""
    import msgspec
    import numpy as np
    from pycocotools.coco import COCO

    if isinstance(truth, str):
        labels = COCO(truth)
    else:
        labels = COCO()
        labels.dataset = msgspec.json.decode(truth)
        labels.createIndex()
    found = labels.loadRes(results) if isinstance(results, str) else _load_results(labels, msgspec.json.decode(results))
    evaluation = pkgutil.resolve_name(scorer)(labels, found, task)
    for name, value in params.items():
        setattr(evaluation.params, name, np.array(value) if name in ("kpt_oks_sigmas", "recThrs") else value)
    # A category with no annotation would only add its share of -1. But its detections count if classes are pooled, or
    # if its annotations are in another part.
    used = {*labels.catToImgs, *(found.catToImgs if is_part or not params["useCats"] else ())}
    evaluation.params.catIds = [each for each in evaluation.params.catIds if each in used]
    for name in ("imgIds", "catIds"):  # as objects they stay Python's own numbers, which hash and compare faster
        setattr(evaluation.params, name, np.array(getattr(evaluation.params, name), object))
    return evaluation


def _accumulated(evaluation: Any) -> dict[str, Any]:
    """The arrays, and the category ids along them."""
    evaluation.accumulate()
    arrays = {name: evaluation.eval[name] for name in ARRAYS if name in evaluation.eval}
    return arrays | {"categories": list(evaluation.params.catIds)}


def _load_results(labels: Any, results: list[dict[str, Any]]) -> Any:
    import numpy as np

    if not results or "poly" in results[0]:  # loadRes takes neither an empty list nor oriented boxes
        for number, result in enumerate(results, 1):
            result["id"] = number
        found = type(labels)()
        found.dataset = {**labels.dataset, "annotations": results}
        found.createIndex()
        return found
    if "segmentation" in results[0]:
        for result in results:  # nor any mask but compressed RLE
            result["segmentation"] = labels.annToRLE(result)
            result.setdefault("bbox", [])  # as good as none, and it spares working out a box that nothing reads
    if "keypoints" in results[0]:
        for result in results:  # pycocotools would make an array of the list at every use
            result["keypoints"] = np.array(result["keypoints"])
    return labels.loadRes(results)


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _serve(marker: str, *package_folders: str) -> None:
    gc.disable()  # a job frees all that it made by reference counts
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    sys.path += [str(Path(__file__).parent), *package_folders]  # the first has `scorers`, also under PYTHONSAFEPATH

    # The answers get the pipe to themselves: from here on, whatever is printed goes nowhere.
    answers, nowhere = os.fdopen(os.dup(1), "wb"), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    answers.write(f"\n{marker}\n".encode())

    def send(work: Any, **arguments: Any) -> None:
        try:
            answer = work(**arguments)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    with contextlib.suppress(EOFError, BrokenPipeError):
        send(identify)
        while True:
            job = pickle.load(sys.stdin.buffer)
            send(STEPS[job.pop("step")], **job)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
