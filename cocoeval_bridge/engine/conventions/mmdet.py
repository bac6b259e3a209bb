"""The rules of mmdetection's CocoMetric: pycocotools with other caps."""

from cocoeval_bridge.core.convention import Convention

# pycocotools takes its first number at 100 detections whatever the caps, and the others at the last cap.
MMDET = Convention("mmdet", "mmdetection", tasks=("bbox", "segm"), class_caps=(100, 300, 1000))
