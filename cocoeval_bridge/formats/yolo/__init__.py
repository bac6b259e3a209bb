"""YOLO text files: labels, predictions and class lists."""
