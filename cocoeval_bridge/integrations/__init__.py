"""Ultralytics, pytest, other evaluators and training loops."""
