"""The ways in which tools turn a precision-recall curve into one number. Each has one function here.

The envelope of a curve is, at each recall, the best precision at that recall or any higher one. A curve comes as
`Points`: one for each true positive, with the precision and the true positives so far. Its samples are its values
at the grid's recalls, kept as one column of an [IoU, recalls, curves] tensor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.core.convention import Integration, Ramp
from cocoeval_bridge.core.grid import evenly_spaced
from cocoeval_bridge.engine import primitives
from cocoeval_bridge.engine.curves import Points
from cocoeval_bridge.engine.primitives import expand, quickest, take

SHORT_RAMP = 0.01  # of recall


class Reach(NamedTuple):
    """Where each point falls among the grid's recalls, and so in the samples, which are [IoU, recalls, curves]."""

    last: Tensor  # [E], the index of the highest recall that it reaches
    last_before: Callable[[], Tensor]  # [E], the same with one true positive fewer
    flat: Tensor  # [E], its curve's sample at `last`, as an index into the flattened samples


class Sampled(NamedTuple):
    """All curves once they are sampled."""

    recalls: Tensor  # [recalls]
    precision: Tensor  # [IoU, recalls, curves]
    final_recall: Tensor  # [IoU, curves]
    final_precision: Tensor  # [IoU, curves], with every detection counted


def sample_envelope(samples: Tensor, points: Points, reach: Reach) -> None:
    """COCO, and VOC 2007 at 11 recalls: AP is the mean of the envelope at the grid's recalls.

    Each point goes only to the highest recall that it reaches in `samples`. It stands for all lower ones too, and
    `maximum_from_right` carries it there afterwards, for all curves at once.
    """
    scatter_maximum(samples, reach, points.precision)


def sample_raw(samples: Tensor, points: Points, reach: Reach) -> None:
    """No envelope: AP is the mean, over the recalls, of the precision at the true positive that first reaches each."""
    # Recall 0 is reached by the curve's first detection. A hit is that one if its precision is 1 and not 1/2 or less.
    opens_curve = (points.true_positives == 1) & (points.precision > 0.75)
    first = torch.where(opens_curve, 0, reach.last_before() + 1)
    point, below_last = expand(torch.zeros_like(first), reach.last + 1 - first)
    samples.view(-1)[take(reach.flat, point) - below_last * samples.shape[-1]] = take(points.precision, point)


def exact_area(points: Points, to_find: Tensor) -> Tensor:
    """VOC 2012, "all-point": the area under the envelope, for each curve.

    Recall rises by 1 / `to_find` at each true positive, so that is the sum of the envelope there, over `to_find`.
    """
    # On the host, since a GPU adds in no fixed order, which would change the last bit.
    curve, precision = points.curve.cpu().numpy(), points.precision.cpu().numpy()
    # NumPy compares complex numbers by their real part first. So with minus the curve's number there, one running
    # maximum from the end starts anew in each curve.
    envelope = np.maximum.accumulate((precision * 1j - curve)[::-1])[::-1].imag
    return torch.from_numpy(np.bincount(curve, envelope, len(to_find))).to(to_find.device, torch.float64) / to_find


def trapezoid_area(curves: Sampled, ramp: Ramp) -> Tensor:
    """The YOLO trainers: trapezoids between the samples of the envelope, as [IoU, curves].

    With a `ramp`, the samples past a curve's end first get a line that falls from its last point to 0.
    """
    if ramp != "none":
        end, recalls = curves.final_recall[:, None], curves.recalls[:, None]
        foot = end + SHORT_RAMP if ramp == "short" else torch.ones_like(end)
        line = curves.final_precision[:, None] * (foot - recalls).clamp_(min=0) / (foot - end).clamp(min=np.spacing(1))
        # A final recall of -1 marks a curve with nothing to find.
        curves.precision.add_(torch.where((recalls >= end) & (end >= 0), line, 0))
    # On the host, since a GPU adds in another order.
    return torch.trapezoid(curves.precision.cpu(), curves.recalls.cpu(), dim=1).to(curves.recalls.device)


@dataclass(frozen=True)
class IntegrationRule:
    """Without either kind of area, AP is the mean of the samples."""

    sample: Callable[[Tensor, Points, Reach], None] = sample_envelope
    is_envelope: bool = True
    recalls: tuple[float, ...] | None = None  # None: the grid's own
    must_pass: bool = False  # to stop exactly on a recall is not to reach it, as under linear interpolation
    area_of_points: Callable[[Points, Tensor], Tensor] | None = None
    area_of_samples: Callable[[Sampled, Ramp], Tensor] | None = None


INTEGRATION_RULES: dict[Integration, IntegrationRule] = {
    "101-point": IntegrationRule(),
    "11-point": IntegrationRule(recalls=evenly_spaced(0, 1, 11)),
    "raw": IntegrationRule(sample_raw, is_envelope=False),
    "all-point": IntegrationRule(area_of_points=exact_area),
    "trapezoid": IntegrationRule(must_pass=True, area_of_samples=trapezoid_area),
}


def scatter_maximum(samples: Tensor, reach: Reach, values: Tensor) -> None:
    """Raise `samples` to each point's value, at the highest recall that the point reaches."""
    samples.view(-1).scatter_reduce_(0, reach.flat, values, "amax")


def maximum_from_right(samples: Tensor) -> None:
    """Make each of `samples` [IoU, recalls, curves] the largest at its recall or above. Faster than `cummax`."""
    rows, maximum = quickest(samples), np.maximum if primitives.on_host(samples) else torch.maximum
    for recall in reversed(range(samples.shape[1] - 1)):
        maximum(rows[:, recall], rows[:, recall + 1], out=rows[:, recall])
