"""What LVIS changes in COCOeval's matching. Its caps and its filter on classes were applied before."""

from typing import Any

from pycocotools.cocoeval import COCOeval


class LvisEval(COCOeval):  # type: ignore[misc]
    def _prepare(self) -> None:
        """There are no crowds, and `ignore` is honoured, which COCOeval overwrites."""
        objects = self.cocoGt.dataset["annotations"]
        marked = [each.get("ignore", 0) for each in objects]
        super()._prepare()
        for each, is_marked in zip(objects, marked, strict=True):
            each.update(ignore=is_marked, iscrowd=0)

    def evaluateImg(self, image: Any, category: Any, area_range: Any, cap: int) -> Any:
        outcome = super().evaluateImg(image, category, area_range, cap)
        if outcome and category in self.cocoGt.imgs[image]["not_exhaustive_category_ids"]:
            outcome["dtIgnore"] |= outcome["dtMatches"] == 0
        return outcome
