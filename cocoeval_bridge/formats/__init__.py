"""Bytes to columns as they were written, and back. Nothing here joins one file to another, or guesses."""
