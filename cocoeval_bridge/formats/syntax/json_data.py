"""JSON as typed values, from a file's text or from lists and dicts in memory, with errors that name the place."""

import codecs
import math
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.core.findings import InputError, finding, refusal
from cocoeval_bridge.core.limits import MAX_JSON_BYTES
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.written import packed
from cocoeval_bridge.formats.syntax.text import opened

BATCH_BYTES = 100_000
BATCH_ITEMS = 1_000
BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")


class WrongShape(InputError):
    """It is JSON, but a value is missing or of another type than the one asked for."""


class JsonData(ABC):
    name: str  # for messages
    deferred: Any  # the type to give a field that is to be decoded later, by `part`, or never

    @abstractmethod
    def is_a(self, kind: type[list[Any]] | type[dict[Any, Any]]) -> bool: ...

    @abstractmethod
    def decode(self, shape: Any, remedy: str) -> Any:
        """The whole as `shape`. `remedy` follows a message about a value of the wrong form."""

    @abstractmethod
    def decode_list(self, item: Any, remedy: str) -> Iterator[list[Any]]:
        """A list of objects, a batch at a time, which keeps the Python objects few and in cache."""

    @abstractmethod
    def part(self, name: str, value: Any) -> "JsonData":
        """A deferred value."""

    @abstractmethod
    def parts(self, values: Sequence[Any]) -> "JsonData":
        """Deferred values, as one list."""

    @abstractmethod
    def is_blank(self, value: Any) -> bool:
        """Whether a deferred value is absent, null, or empty all the way down."""

    def _wrong_shape(self, error: Exception, remedy: str) -> WrongShape:
        return WrongShape([finding("bad-json", f"{self.name}: {error}. {remedy}".strip())])


class JsonText(JsonData):
    deferred = msgspec.Raw

    def __init__(self, name: str, data: bytes | memoryview) -> None:
        self.name, self.data = name, data

    @classmethod
    def of_file(cls, path: Path) -> "JsonText":
        with opened(path, MAX_JSON_BYTES) as file:
            data = np.fromfile(file, np.uint8).data  # NumPy asks for huge pages, which fill three times as fast
        return cls(path.name, data[3:] if bytes(data[:3]) == codecs.BOM_UTF8 else data)

    def is_a(self, kind: type[list[Any]] | type[dict[Any, Any]]) -> bool:
        return re.match(rb"\s*\[" if kind is list else rb"\s*\{", self.data) is not None

    def part(self, name: str, value: Any) -> "JsonText":
        return JsonText(name, bytes(value or b"null"))

    def parts(self, values: Sequence[Any]) -> "JsonText":
        return JsonText(self.name, b"[" + b",".join([each or b"null" for each in values]) + b"]")

    def is_blank(self, value: Any) -> bool:
        return not value or re.search(rb'[^][{}nul"\s]', value) is None

    def decode(self, shape: Any, remedy: str) -> Any:
        try:
            return _decoder(shape).decode(self.data)
        except msgspec.ValidationError as error:
            raise self._wrong_shape(error, remedy) from None
        except RecursionError:
            raise refusal("over-limit", f"{self.name} is nested hundreds of levels deep; COCO JSON needs 6.") from None
        except UnicodeDecodeError:
            raise refusal("unreadable-file", f"{self.name} is not UTF-8 text. Save the file as UTF-8.") from None
        except msgspec.DecodeError as error:
            raise self._malformed(str(error)) from None

    def decode_list(self, item: Any, remedy: str) -> Iterator[list[Any]]:
        decoder, view = _decoder(list[item]), memoryview(self.data)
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


def _decoder(shape: Any) -> "msgspec.json.Decoder[Any]":
    """Numbers may be written as strings. Where no type is asked for, one beyond float64 becomes infinity."""
    return msgspec.json.Decoder(shape, strict=False, float_hook=float)


class JsonValue(JsonData):
    """Lists, dicts and numbers as `json.load` gives them, or with NumPy's and torch's among them."""

    deferred = Any

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value

    def is_a(self, kind: type[list[Any]] | type[dict[Any, Any]]) -> bool:
        if kind is dict:
            return isinstance(self.value, Mapping)
        return isinstance(self.value, list | tuple) or getattr(self.value, "ndim", 0) > 0

    def part(self, name: str, value: Any) -> "JsonValue":
        return JsonValue(name, value)

    def parts(self, values: Sequence[Any]) -> "JsonValue":
        return JsonValue(self.name, [None if _is_nan(each) else each for each in values])

    def is_blank(self, value: Any) -> bool:
        if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
            return all(map(self.is_blank, value))
        return value is None or _is_nan(value) or (isinstance(value, dict | str) and not value)

    def decode(self, shape: Any, remedy: str) -> Any:
        try:
            with suppress(msgspec.ValidationError):
                return msgspec.convert(self.value, shape, strict=False)
            return msgspec.convert(_plain(self.value), shape, strict=False)
        except msgspec.ValidationError as error:
            raise self._wrong_shape(error, remedy) from None
        except (TypeError, ValueError, RecursionError) as error:
            raise refusal("bad-json", f"{self.name} are not plain lists, dicts and numbers: {error}.") from None

    def decode_list(self, item: Any, remedy: str) -> Iterator[list[Any]]:
        items, start = self.value if isinstance(self.value, list | tuple) else (), 0
        with suppress(WrongShape):
            while start < len(items):
                yield JsonValue(self.name, items[start : start + BATCH_ITEMS]).decode(list[item], remedy)
                start += BATCH_ITEMS
        if start < len(items) or not items:  # the whole list gives an error its true place
            yield self.decode(list[item], remedy)[start:]


def _plain(value: Any) -> Any:
    """A copy with Python's own numbers, text in place of the bytes in pycocotools' masks, and None in pandas' gaps."""
    plain = msgspec.to_builtins(value, enc_hook=_as_list, builtin_types=(bytes,), str_keys=True)
    for records in [[plain], *plain.values()] if isinstance(plain, dict) else [plain]:
        for record in records if isinstance(records, list | tuple) else ():
            if isinstance(record, dict):
                record.update({key: None for key, each in record.items() if _is_nan(each)})
                mask = record.get("segmentation", record)
                if isinstance(mask, dict) and isinstance(mask.get("counts"), bytes):
                    mask["counts"] = mask["counts"].decode("latin-1")
    return plain


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is among them")


def box_rows(boxes: Sequence[Sequence[float]]) -> Floats:
    """[N, 4] from rows of exactly four Python floats."""
    batches = (boxes[start : start + BATCH_ITEMS] for start in range(0, len(boxes), BATCH_ITEMS))
    return np.frombuffer(bytearray().join(packed(reduce(operator.iadd, each, [])) for each in batches)).reshape(-1, 4)


class Distinct(dict[Any, int]):
    """Numbers values in the order that they are first seen."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return len(self) - 1

    def places(self, values: Sequence[Any]) -> Ints:
        return np.frombuffer(packed(tuple(map(self.__getitem__, values)), "q"), np.int64)
