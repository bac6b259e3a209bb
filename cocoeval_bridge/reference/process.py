"""One process that runs pycocotools, out of reach of anything that the caller has imported or patched.

It is a plain subprocess. multiprocessing and its relatives would import the caller's script or working folder into
it, and cannot be started from a daemonic process such as a DataLoader's worker.
"""

import os
import pickle
import signal
import site
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cocoeval_bridge.core.findings import InputError, refusal

Message = dict[str, Any]
SCRIPT = Path(__file__).with_name("worker.py")
MARKER = "cocoeval-bridge answers follow"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Installation(NamedTuple):
    """The pycocotools that a worker has imported, as the worker reports it."""

    version: str
    sources: str  # a checksum of its Python files
    numpy: str


class Worker:
    """Starts at once; nothing waits for it until it is asked something."""

    def __init__(self) -> None:
        self._installation: Installation | None = None
        self._greeting = threading.Lock()
        try:
            self._process = subprocess.Popen(
                # -S: no sitecustomize or .pth file runs, since any of them could patch pycocotools.
                [sys.executable, "-S", str(SCRIPT), MARKER, *_package_folders()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=SCRIPT.parent,
                env=os.environ | ONE_THREAD,
                start_new_session=True,  # Ctrl-C passes it by; the caller ends it
            )
        except OSError as error:
            raise _failure(f"A process for pycocotools cannot be started: {error.strerror}.") from None
        assert self._process.stdin and self._process.stdout
        self._jobs, self._answers = self._process.stdin, self._process.stdout

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def installation(self) -> Installation:
        """Refuses a stand-in that is installed under pycocotools' name, and a copy that was edited."""
        with self._greeting:
            if self._installation is None:
                self._skip_to_marker()
                greeting = self._receive()
                if "error" in greeting:
                    raise _failure(
                        f"The official scorer cannot be used: {greeting['error']}. Remove any stand-in, and run "
                        "`pip install --force-reinstall --no-deps pycocotools`."
                    )
                self._installation = Installation(**greeting)
            return self._installation

    def answer(self, job: Message) -> Message:
        """What the job's step in `worker.STEPS` returns, or under "error" what it raised."""
        self.installation()
        with suppress(OSError):  # if it has died, the missing answer says how
            pickle.dump(job, self._jobs, pickle.HIGHEST_PROTOCOL)
            self._jobs.flush()
        return self._receive()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """End the process and free its pipes. No other thread may be using them."""
        with suppress(OSError), self._process:
            self.kill()

    def _skip_to_marker(self) -> None:
        """Past anything that was printed as the interpreter started."""
        last_words = b""
        for line in self._answers:
            if line.strip() == MARKER.encode():
                return
            last_words = line.strip() or last_words
        raise self._ended(last_words.decode(errors="replace"))

    def _receive(self) -> Message:
        try:
            return pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            raise self._ended() from None

    def _ended(self, last_words: str = "") -> InputError:
        status = self._process.wait()
        guess = ", perhaps out of memory" if -status == getattr(signal, "SIGKILL", None) else ""
        return _failure(f"A pycocotools worker ended with status {status}{guess}{last_words and f': {last_words}'}.")


def _failure(message: str) -> InputError:
    return refusal("reference-failed", f"{message} There is no verdict.")


def _package_folders() -> list[str]:
    """Where the caller imports from, with site-packages first, so that nothing that it put before them can stand in."""
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    folders = sorted(map(str, sys.path), key=lambda each: each not in installed)
    return [str(Path(each).absolute()) for each in folders]
