"""Bitmaps to spans, on their own device, so that no bitmap has to be kept."""

import torch
from torch import Tensor

from cocoeval_bridge.core.masks.spans import MASK_SHIFT, MAX_PIXELS
from cocoeval_bridge.engine.primitives import is_first, take, where_true
from cocoeval_bridge.engine.sorting import stable_sort


def spans_of(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Each mask's number of spans, and all as `Spans.bounds`. `masks` is [N, H, W] or [N, 1, H, W], N above 0.

    A pixel is set if it is above 0.5.

    Spans run down the columns, but memory runs along the rows. So instead of turning the bitmaps, each row is compared
    with the one above, and the few places that differ are sorted. Rows with no pixel are read only once.
    """
    masks = masks[:, 0] if masks.ndim == 4 and masks.shape[1] == 1 else masks
    if masks.ndim != 3 or not 0 < masks.shape[1] * masks.shape[2] <= MAX_PIXELS:
        raise ValueError(f"Masks have the shape [N, height, width], not {list(masks.shape)}")
    count, height, width = masks.shape
    rows = (masks if masks.dtype == torch.bool else masks > 0.5).reshape(-1, width).view(torch.uint8)
    filled = where_true(rows.amax(1).bool())
    # The filled rows, each stretch of them with an empty row before and after.
    mask, y = filled // height, filled % height
    begins = (filled.diff(prepend=filled.new_tensor([-2])) != 1) | (y == 0)
    place = torch.arange(len(filled), device=masks.device) + begins.cumsum(0)
    length = len(filled) + int(begins.sum()) + 1
    source = filled.new_full((length,), -1).index_copy_(0, place, filled)
    padded = take(rows, source.clamp(min=0)).index_fill_(0, where_true(source < 0), 0)
    row_key = filled.new_zeros(length)  # mask and y of each padded row; an empty one follows on the row above
    row_key[place + 1] = (mask << MASK_SHIFT) + y + 1
    row_key[place] = (mask << MASK_SHIFT) + y

    changes = where_true((padded[1:] ^ padded[:-1]).view(-1).view(torch.bool))
    keys = take(row_key[1:], changes // width) + changes % width * height
    keys = stable_sort(keys, count << MASK_SHIFT)[0]
    first = is_first(keys)  # a span that ends a column and one that begins the next are one
    keys = keys[first & first.roll(-1)]
    return torch.bincount(keys[::2] >> MASK_SHIFT, minlength=count), keys.int().view(-1, 2)  # the cast drops the mask
