"""Masks as spans of pixels: COCO's RLE and polygon rules, in NumPy, with no bitmap and no pycocotools."""
