"""Writing files so that a reader sees the old content or the new, never a part."""

import secrets
from collections.abc import Iterable
from pathlib import Path

Content = str | bytes | Iterable[bytes]


def as_chunks(content: Content) -> Iterable[bytes]:
    content = content.encode(errors="replace") if isinstance(content, str) else content
    return [content] if isinstance(content, bytes) else content


def write_atomically(path: Path, content: Content) -> Path:
    """Replace `path` in one step, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with partial.open("wb") as file:
            file.writelines(as_chunks(content))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path
