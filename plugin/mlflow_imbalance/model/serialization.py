"""Turns fitted objects into JSON and arrays, and back.

A class takes part through `@stored(name)`. That name and the names of its fields are the stored
format. Any other object, which can only be a user's own, is pickled and labelled as such.
"""

import io
import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from inspect import ismodule
from pkgutil import resolve_name
from typing import Any, TypeVar, dataclass_transform

import cloudpickle
import numpy as np
import pyarrow as pa
from scipy import sparse, special

T = TypeVar("T", bound=type)
PACKAGE = "mlflow_imbalance.model"
STORED_CLASSES: dict[str, Any] = {}
STORED_NAMES: dict[type, str] = {}


@dataclass_transform(frozen_default=True)
def stored(name: str) -> Callable[[T], T]:
    """Makes a class a frozen dataclass that is stored as its fields, under this name."""

    def register(kind: T) -> T:
        STORED_CLASSES[name], STORED_NAMES[kind] = kind, name
        return dataclass(kind, frozen=True)  # type: ignore[return-value]

    return register


@dataclass(frozen=True)
class Serialized:
    """Holds an object in its stored form.

    Attributes
    ----------
    document : Its structure, ready for JSON. Arrays appear in it by name.
    arrays : Those arrays, as an npz file compressed with Zstandard.
    modules : The libraries that loading it imports.
    pickles : The classes of any objects in it that had to be pickled.
    """

    document: Any
    arrays: bytes
    modules: list[str]
    pickles: list[str]

    def load(self) -> Any:
        """Rebuilds the object, and raises if any part is missing, unknown or damaged."""
        content = pa.input_stream(pa.py_buffer(self.arrays), compression="zstd").read()
        with np.load(io.BytesIO(content)) as arrays:
            return decode(self.document, arrays)


def serialize(value: Any) -> Serialized:
    """Returns the stored form of an object."""
    writer, buffer = Writer(), io.BytesIO()
    document = writer.encode(value)
    np.savez(buffer, **writer.arrays)
    # Zstandard is about ten times as fast as the compression that npz files have built in.
    arrays = pa.compress(buffer.getbuffer(), codec="zstd", asbytes=True)
    return Serialized(document, arrays, sorted(writer.modules), sorted(writer.pickles))


class Writer:
    """Makes an object's document, and collects its arrays and the libraries that it needs."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.modules: set[str] = set()
        self.pickles: set[str] = set()

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": str(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, np.generic):
            return self.encode(value.item())
        if kind in (list, tuple):
            return [self.encode(each) for each in value]
        if kind is dict:
            # JSON's own keys can only be text.
            return self._record("mapping", keys=list(value), values=list(value.values()))
        if kind is bytes:
            return self._record("bytes", array=np.frombuffer(value, np.uint8))
        if kind is np.ndarray and not value.dtype.hasobject:
            self.arrays[name := str(len(self.arrays))] = value
            return {"type": "array", "name": name}
        if kind is sparse.csr_matrix:
            parts = value.data, value.indices, value.indptr
            return self._record("csr_matrix", parts=parts, shape=value.shape)
        if kind not in STORED_NAMES:
            return self._pickle(value)
        self.modules.update(getattr(kind, "libraries", ()))
        values = {field.name: getattr(value, field.name) for field in fields(value)}
        return self._record(STORED_NAMES[kind], **values)

    def _record(self, kind: str, /, **values: Any) -> dict[str, Any]:
        return {"type": kind, **{name: self.encode(value) for name, value in values.items()}}

    def _pickle(self, value: Any) -> dict[str, Any]:
        buffer, name = io.BytesIO(), f"{type(value).__module__}.{type(value).__qualname__}"
        RecordingPickler(buffer, self.modules).dump(value)
        self.pickles.add(name)
        return self._record("pickle", of=name, content=buffer.getvalue())


def decode(document: Any, arrays: Mapping[str, Any]) -> Any:
    """Rebuilds the object that a document describes. Sequences come back as tuples."""
    if isinstance(document, list):
        return tuple(decode(each, arrays) for each in document)
    if not isinstance(document, dict):
        return document
    kind = document["type"]
    values = {name: decode(each, arrays) for name, each in document.items() if name != "type"}
    if kind == "array":
        return arrays[values["name"]]
    if kind in BUILT_IN_TYPES:
        return BUILT_IN_TYPES[kind](**values)
    if kind not in STORED_CLASSES:
        raise ValueError(f"it has a part of the unknown type {kind!r}")
    # Without this, a missing field would silently take its default.
    if odd := values.keys() ^ {field.name for field in fields(STORED_CLASSES[kind])}:
        raise ValueError(f"its {kind} has missing or unknown fields: {', '.join(sorted(odd))}")
    return STORED_CLASSES[kind](**values)


class RecordingPickler(cloudpickle.Pickler):
    """Notes the top-level module of everything that it pickles, for the model's requirements."""

    def __init__(self, file: io.BytesIO, modules: set[str]) -> None:
        super().__init__(file)
        self.modules = modules

    def reducer_override(self, value: Any) -> Any:
        # Pickle would look for a ufunc in the user's script, which a server does not have.
        if isinstance(value, np.ufunc) and value is vars(special).get(name := value.__name__):
            return resolve_name, (f"scipy.special:{name}",)
        module = getattr(value, "__name__" if ismodule(value) else "__module__", None)
        if isinstance(module, str):
            self.modules.add(module.partition(".")[0])
        return super().reducer_override(value)


class BundledUnpickler(pickle.Unpickler):
    """Finds this package's classes under whatever name it was bundled as."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(PACKAGE + "."):
            module = f"{__package__}{module.removeprefix(PACKAGE)}"
        return super().find_class(module, name)


BUILT_IN_TYPES: dict[str, Callable[..., Any]] = {
    "float": lambda text: float(text),
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "bytes": lambda array: array.tobytes(),
    "csr_matrix": lambda parts, shape: sparse.csr_matrix(parts, shape),
    "pickle": lambda of, content: BundledUnpickler(io.BytesIO(content)).load(),
}


def pack_arrays(arrays: Mapping[str, Any]) -> bytes:
    """Returns an npz file of the arrays that are not None."""
    buffer = io.BytesIO()
    present: dict[str, Any] = {name: each for name, each in arrays.items() if each is not None}
    np.savez_compressed(buffer, **present)
    return buffer.getvalue()


def unpack_arrays(content: bytes) -> dict[str, Any]:
    """Reads an npz file."""
    with np.load(io.BytesIO(content)) as archive:
        return dict(archive)
