"""A script in any language as a mAP function."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from decimal import Decimal

from cocoeval_bridge.audit.answer import UnreadableAnswer
from cocoeval_bridge.audit.forms import Form
from cocoeval_bridge.core.findings import refusal

PLACEHOLDERS = {Form("files"): ("{gt}", "{pred}"), Form("folders"): ("{labels}", "{predictions}")}
NUMBER = re.compile(r"(?<![\w.])(?:-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan)(?!\w|\.\d)", re.IGNORECASE)
COLOUR = re.compile(r"\x1b\[[\d;]*m")
THRESHOLDS = re.compile(r"(?<=[a-z])[@_ ]?\[?0?\.?50?[-:](?:0?\.05:)?0?\.?95|@0?\.\d+", re.IGNORECASE)  # as in mAP50-95
SUMMARY_LINE = re.compile(r"^ Average (?:Precision|Recall) .*\] = (\S+)\s*$", re.MULTILINE)  # COCOeval's
SUMMARY_START = re.compile(r"^ Average Precision .*IoU=0.50:0.95 \| area= +all .*= (\S+)\s+.*= (\S+)", re.MULTILINE)
LINES_SHOWN = 12


class Command:
    """Called with two paths, it runs without a shell and gives the last number that was printed.

    If that ends COCOeval's summary, it gives the summary's AP and AP50.
    """

    def __init__(self, text: str, seconds: float) -> None:
        try:
            self._words = shlex.split(text, posix=os.name != "nt")
        except ValueError as error:
            raise refusal("bad-option", f"`--command` cannot be split into words: {error}.") from None
        used = {each for pair in PLACEHOLDERS.values() for each in pair if each in text}
        fitting = [form for form, pair in PLACEHOLDERS.items() if used == set(pair)]
        if not fitting:
            wanted = "{gt} and {pred} for COCO files, or {labels} and {predictions} for YOLO folders"
            raise refusal("bad-option", f"`--command` must say where its input goes: {wanted}.")
        self.form, self._seconds = fitting[0], seconds
        self.decimals = 0  # the most that it has printed

    def __call__(self, *paths: str) -> float | dict[str, float]:
        words = self._words
        for placeholder, path in zip(PLACEHOLDERS[self.form], paths, strict=True):
            words = [word.replace(placeholder, path) for word in words]
        status, printed, errors = self._run(words)
        printed = COLOUR.sub("", printed)
        numbers = NUMBER.findall(THRESHOLDS.sub(" ", printed))
        if status or not numbers:
            shown = "".join(f"\n  {line}" for line in (errors or printed).splitlines()[-LINES_SHOWN:])
            raise UnreadableAnswer((f"exited with status {status}" if status else "printed no number") + shown)
        if isinstance(exponent := Decimal(numbers[-1]).as_tuple().exponent, int):
            self.decimals = max(self.decimals, -exponent)
        return _closing_summary(printed) or float(numbers[-1])

    def _run(self, words: list[str]) -> tuple[int, str, str]:
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, errors="replace", start_new_session=True
            )
        except OSError as error:
            raise UnreadableAnswer(f"could not be started: {words[0]}: {error.strerror}") from None
        with process:
            try:
                printed, errors = process.communicate(timeout=self._seconds)
            except subprocess.TimeoutExpired:
                raise UnreadableAnswer(f"ran for over {self._seconds:g} s, which `--timeout` can raise") from None
            finally:  # with whatever it started, and also on Ctrl-C
                with suppress(OSError):
                    if hasattr(os, "killpg"):
                        os.killpg(process.pid, signal.SIGKILL)
                    else:
                        process.kill()
        return process.returncode, printed, errors


def _closing_summary(printed: str) -> dict[str, float] | None:
    """AP and AP50, the first two lines of COCOeval's summary, if no number was printed after that summary."""
    lines, starts = list(SUMMARY_LINE.finditer(printed)), SUMMARY_START.findall(printed)
    if not lines or not starts or NUMBER.search(printed[lines[-1].end() :]):
        return None
    return dict(zip(("AP", "AP50"), map(float, starts[-1]), strict=True))
