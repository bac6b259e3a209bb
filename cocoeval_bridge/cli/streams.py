"""Standard output and error that cannot change a command's exit status by going away."""

import io
import sys
from typing import Any


class Outlet(io.FileIO):
    """Notes the first failure to write and drops the rest. Left to typer or rich, a closed pipe would exit with 1."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            if self.failure is None:
                return super().write(data)
        except OSError as error:
            self.failure = error
        return len(data)


def guard(name: str) -> Outlet | None:
    """Make `sys.stdout` or `sys.stderr` take any text; and unless it is a terminal, write through an Outlet."""
    stream = getattr(sys, name)
    if stream is None:  # closed before the program began
        setattr(sys, name, io.StringIO())
    elif isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
        if stream is getattr(sys, f"__{name}__") and not stream.isatty():
            outlet = Outlet(stream.fileno(), "w", closefd=False)
            guarded = io.TextIOWrapper(io.BufferedWriter(outlet), stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, guarded)
            return outlet
    return None
