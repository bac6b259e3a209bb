"""Subclasses of COCOeval, for what pycocotools lacks. Each overrides as little as it can.

Only a worker imports them, as the top-level package `scorers`. They import nothing else of this project.
"""
