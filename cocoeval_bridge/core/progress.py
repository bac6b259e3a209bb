"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[str, float], None]  # what is being done, and the share of it that is done
TaskProgress = Callable[[float], None]  # the share alone


def silent(task: str, share: float) -> None:
    """The default: only the command line prints."""
