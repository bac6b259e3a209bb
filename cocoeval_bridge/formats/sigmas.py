"""Which OKS sigmas and areas a keypoint run is scored with."""

from cocoeval_bridge.findings import Findings, refusal
from cocoeval_bridge.formats.truth import Truth
from cocoeval_bridge.options import Options

# Divided as pycocotools divides them, which decides their last bit.
COCO_SIGMAS = tuple(
    each / 10
    for each in (0.26, 0.25, 0.25, 0.35, 0.35, 0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89)
)


def choose_sigmas(truth: Truth, options: Options, remarks: list[str], findings: Findings) -> tuple[float, ...]:
    """The user's, else data.yaml's, else COCO's for 17 points, else Ultralytics' 1/K. `remarks` is told which."""
    count = truth.point_shape[0] if truth.point_shape else 0
    if options.sigmas or truth.sigmas:
        sigmas, origin = (options.sigmas, "those of --sigmas") if options.sigmas else (truth.sigmas, "data.yaml's")
    elif count == len(COCO_SIGMAS):
        sigmas, origin = COCO_SIGMAS, "COCO's"
    else:
        sigmas, origin = (1 / count,) * count, f"1/{count} each"
        message = (
            f"COCO has no sigmas for {count} points, so each is 1/{count}, as in Ultralytics. Give yours with --sigmas."
        )
        findings.add("default-sigmas", message)
    assert sigmas is not None
    if len(sigmas) != count:
        raise refusal("bad-keypoints", f"There are {len(sigmas)} sigmas for {count} keypoints. Give one for each.")
    area = (
        "each annotation's `area`"
        if truth.format == "COCO JSON"
        else f"{options.area_factor:g} of each label's box area"
    )
    remarks.append(f"OKS uses {area}; the sigmas are {origin}.")
    return sigmas
