"""Compressed pickles that open under whatever name this package was bundled as."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pyarrow

HOME = "mlflow_imbalance.model"
CODEC = "zstd"


@dataclass(frozen=True)
class Packed:
    """An object as bytes, with the top-level modules that opening it imports."""

    data: bytes
    size: int
    modules: frozenset[str]

    def unpack(self) -> Any:
        return loads(pyarrow.decompress(self.data, self.size, codec=CODEC, asbytes=True))


class RecordingPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        module = getattr(value, "__module__", None)
        if isinstance(module, str):
            self.modules.add(module.partition(".")[0])
        return super().reducer_override(value)


class RehomingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(HOME + "."):
            module = f"{__package__}{module.removeprefix(HOME)}"
        renamed = {"Cut": "ThresholdRule", "LeastCost": "MinimumCostRule"}
        renamed |= {"KeepsRanking": "StrictlyIncreasing", "EachClass": "OneVsRest"}
        return super().find_class(module, renamed.get(name, name))


def dumps(value: Any) -> tuple[bytes, frozenset[str]]:
    buffer = io.BytesIO()
    pickler = RecordingPickler(buffer)
    pickler.dump(value)
    return buffer.getvalue(), frozenset(pickler.modules)


def loads(data: bytes) -> Any:
    return RehomingUnpickler(io.BytesIO(data)).load()


def pack(value: Any) -> Packed:
    data, modules = dumps(value)
    return Packed(pyarrow.compress(data, codec=CODEC, asbytes=True), len(data), modules)
