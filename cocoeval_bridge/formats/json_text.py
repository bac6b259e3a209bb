"""Typed JSON, with errors that name the place."""

import codecs
import json
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.findings import InputError, refusal
from cocoeval_bridge.formats.text import MAX_JSON_BYTES, opened
from cocoeval_bridge.process_state import collector_paused
from cocoeval_bridge.segments import Floats, Ints

WrittenId = int | float | str
BATCH_BYTES = 100_000
BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")


@dataclass(frozen=True)
class JsonText:
    name: str
    data: bytes | memoryview

    @classmethod
    def of_file(cls, path: Path) -> "JsonText":
        with opened(path, MAX_JSON_BYTES) as file:
            data = np.fromfile(file, np.uint8).data  # NumPy asks for huge pages, which fill three times as fast
        return cls(path.name, data[3:] if bytes(data[:3]) == codecs.BOM_UTF8 else data)

    @classmethod
    def of_value(cls, value: object, name: str, holds_bytes: bool) -> "JsonText":
        """Data in memory takes the path that files take. pycocotools' masks hold bytes, which msgspec would base64."""
        try:
            if holds_bytes:
                return cls(name, json.dumps(value, default=_plain).encode())
            return cls(name, msgspec.json.encode(value, enc_hook=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise refusal("bad-json", f"{name} are not plain lists, dicts and numbers: {error}.") from None

    def starts_with(self, bracket: bytes) -> bool:
        return re.match(rb"\s*" + re.escape(bracket), self.data) is not None

    def has_key(self, key: str) -> bool:
        return re.search(f'"{key}"'.encode(), self.data) is not None

    def decode(self, shape: Any, remedy: str) -> Any:
        """The text as `shape`. `remedy` follows a message about a value of the wrong form."""
        try:
            with collector_paused():
                return msgspec.json.decode(self.data, type=shape, strict=False)
        except msgspec.ValidationError as error:
            raise refusal("bad-json", f"{self.name}: {error}. {remedy}") from None
        except RecursionError:
            raise refusal("over-limit", f"{self.name} is nested hundreds of levels deep; COCO JSON needs 6.") from None
        except UnicodeDecodeError:
            raise refusal("unreadable-file", f"{self.name} is not UTF-8 text. Save the file as UTF-8.") from None
        except msgspec.DecodeError as error:
            raise self._malformed(str(error)) from None

    def decode_list(self, item: Any, remedy: str) -> Iterator[list[Any]]:
        """A list of objects, a batch at a time, which keeps the Python objects few and in cache."""
        decoder, view = msgspec.json.Decoder(list[item], strict=False), memoryview(self.data)
        start = count = 0
        with suppress(msgspec.MsgspecError, RecursionError, UnicodeDecodeError):
            while start < len(view):
                cut = BETWEEN_OBJECTS.search(self.data, start + BATCH_BYTES)
                part = view[start : cut.start() + 1 if cut else None]
                batch = decoder.decode(b"".join((b"[" if start else b"", part, b"]" if cut else b"")))
                start, count = cut.end() - 1 if cut else len(view), count + len(batch)
                yield batch
        # A cut inside an item cannot decode. The whole text gives the rest then, or an error with its true place.
        if start < len(view) or not view:
            yield self.decode(list[item], remedy)[count:]

    def _malformed(self, reason: str) -> InputError:
        data = bytes(self.data)
        if b"\0" in data[:4]:
            return refusal("unreadable-file", f"{self.name} is not UTF-8 text. Save the file as UTF-8.")
        byte = re.search(r" \(byte (\d+)\)", reason)
        at = int(byte[1]) if byte else len(data)
        line, column = data.count(b"\n", 0, at) + 1, at - data.rfind(b"\n", 0, at)
        place = f"{self.name}:{line} (column {column})"
        if word := re.search(rb"NaN|Infinity", data[max(at - 1, 0) : at + 9]):
            return refusal("not-finite", f"{place} holds {word[0].decode()}. Fix or remove that entry.")
        if not byte:
            return refusal("bad-json", f"{place}: the file ends before the JSON does. Write or copy it again.")
        return refusal("bad-json", f"{place}: {reason.replace(byte[0], '')}. The file must hold one JSON value.")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is among them")


def packed(values: Sequence[float]) -> bytes:
    """As float64s, in a quarter of the memory that Python's floats take."""
    return struct.pack(f"{len(values)}d", *values)


def float_rows(rows: Sequence[Sequence[float]], width: int) -> Floats:
    """[N, width] from rows of exactly `width` Python floats.

    MessagePack writes each as one tag and eight bytes, which NumPy reads several times faster than it reads objects.
    """
    row, packed = _packed_row(width), msgspec.msgpack.encode(rows)
    return np.frombuffer(packed, row, offset=len(packed) - len(rows) * row.itemsize)["cells"]["f1"].astype(np.float64)


@cache
def _packed_row(width: int) -> np.dtype[np.void]:
    return np.dtype([("head", "V", len(msgspec.msgpack.encode([0] * width)) - width), ("cells", "u1, >f8", (width,))])


class Distinct(dict[Any, int]):
    """Numbers values in the order that they are first seen."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return len(self) - 1

    def places(self, values: Sequence[Any]) -> Ints:
        return np.frombuffer(struct.pack(f"{len(values)}q", *map(self.__getitem__, values)), np.int64)


def plain_id(written: WrittenId) -> int | str:
    """An id as a whole number if it spells one: 7, 7.0, "7" and "007" are one id."""
    if isinstance(written, float):
        return int(written) if written.is_integer() else str(written)
    if isinstance(written, str) and written.isascii() and written.isdigit() and len(written) < 300:
        return int(written)
    return written
