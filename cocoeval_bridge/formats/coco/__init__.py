"""COCO JSON: annotations and results."""
