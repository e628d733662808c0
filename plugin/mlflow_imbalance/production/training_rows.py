"""Which rows a model learnt from, so that it is never judged on them."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlflow_imbalance.model.array_types import Flags, Floats, Ints
from mlflow_imbalance.model.cells import cell_text, map_cells
from mlflow_imbalance.model.schema import Inputs
from mlflow_imbalance.model.serialization import pack_arrays, unpack_arrays

# A new row is taken for a known one once in 2**spare. Every trial's model carries the
# footprint, so a large table's gets about two bytes a row.
SMALL_TABLE, SPARE_BITS_IF_SMALL, SPARE_BITS = 20_000, 26, 13
CLEAR_EXCESS = 0.001

Hashes = NDArray[np.uint64]
NO_GROUP = 0


@dataclass(frozen=True)
class RowHashes:
    """Some rows as a footprint knows them. `y` counts in the model's own order of labels."""

    rows: Hashes
    y: Ints
    groups: Hashes | None = None
    time: Floats | None = None


@dataclass(frozen=True)
class TrainingRowIndex:
    """Enough of a table to know its rows again.

    Attributes
    ----------
    keys : For each row, the first `bits` of its fingerprint, times the classes, plus its label.
    natural : For each class, how many unseen rows matched a key anyway, and of how many.
    until : The last moment that was learnt from, plus the study's gap.
    """

    keys: Hashes
    bits: int
    natural: Ints
    groups: Hashes | None = None
    until: float | None = None

    @classmethod
    def of(
        cls, trained_on: RowHashes, unseen: RowHashes | None, classes: int, gap: float = 0.0
    ) -> "TrainingRowIndex":
        """Without `unseen` rows, each row is matched against the other learnt ones."""
        spare = SPARE_BITS_IF_SMALL if len(trained_on.y) <= SMALL_TABLE else SPARE_BITS
        bits = len(trained_on.y).bit_length() + spare
        keys = keys_of(trained_on, bits, classes)
        sample, known = unseen or trained_on, np.sort(keys)
        matched = copies_in(known, keys_of(sample, bits, classes)) > (unseen is None)
        natural = np.array([np.bincount(sample.y, rows, classes) for rows in (matched, None)]).T
        groups = (
            None
            if trained_on.groups is None
            else np.setdiff1d(trained_on.groups, np.uint64(NO_GROUP))
        )
        until = None if trained_on.time is None else float(trained_on.time.max()) + gap
        return cls(known, bits, natural.astype(np.int64), groups, until)

    def as_bytes(self) -> bytes:
        groups = None if self.groups is None else squeezed(self.groups)
        return pack_arrays({**vars(self), "keys": squeezed(self.keys), "groups": groups})

    @classmethod
    def from_bytes(cls, content: bytes) -> "TrainingRowIndex":
        stored = unpack_arrays(content)
        return cls(
            restored(stored["keys"]),
            int(stored["bits"]),
            stored["natural"],
            restored(stored["groups"]) if "groups" in stored else None,
            float(stored["until"]) if "until" in stored else None,
        )

    def covers(self, row_hashes: RowHashes) -> Flags:
        """The rows to leave out: by date or group where those are known, else by their values."""
        covered, settled = np.zeros((2, len(row_hashes.y)), dtype=bool)
        if self.until is not None and row_hashes.time is not None:
            covered |= row_hashes.time <= self.until
            settled |= np.isfinite(row_hashes.time)
        if self.groups is not None and row_hashes.groups is not None:
            covered |= np.isin(row_hashes.groups, self.groups)
            settled |= row_hashes.groups != NO_GROUP
        rest = np.flatnonzero(~settled)
        covered[rest] = self._copies(keys_of(row_hashes, self.bits, len(self.natural))[rest])
        return covered

    def _copies(self, keys: Hashes) -> Flags:
        classes = np.uint64(len(self.natural))
        trained_on, y = copies_in(self.keys, keys), (keys % classes).astype(np.int64)
        unique = self._never_repeats()
        if not unique.all() and not self._exceeds_nature(trained_on > 0, y):
            return unique[y] & (earlier_copies(keys) < trained_on)
        copies = earlier_copies(keys) < self._copies_present(keys, trained_on)
        # A row whose label has been corrected since was learnt from all the same.
        values, known = keys // classes, self.keys // classes
        relabelled = (copies_in(known, values) == 1) & ~np.isin(values, values[copies])
        return copies | (relabelled & (earlier_copies(values) == 0))

    def _never_repeats(self) -> Flags:
        """For each class, whether a match can only be a row that was learnt from."""
        classes = len(self.natural)
        repeated = self.keys[1:][np.diff(self.keys) == 0] % np.uint64(classes)
        return (self.natural[:, 0] == 0) & ~np.isin(np.arange(classes), repeated)

    def _exceeds_nature(self, matched: Flags, y: Ints) -> bool:
        """Fisher's test for each class, since old positives are few among all the rows."""
        from scipy.stats import hypergeom  # A slow import, which most commands never need.

        natural, of = self.natural.T
        found, among = (np.bincount(y, rows, len(of)).astype(np.int64) for rows in (matched, None))
        return bool(
            (hypergeom.sf(found - 1, among + of, found + natural, among) < CLEAR_EXCESS).any()
        )

    def _copies_present(self, keys: Hashes, trained_on: Ints) -> Floats:
        """At most how many of a key's learnt copies are among `keys`.

        When a fifth of the rows that were learnt once are here, so are about a fifth of a
        common row's copies; its other copies here are new cases.
        """
        classes = np.uint64(len(self.natural))
        once = self.keys[copies_in(self.keys, self.keys) == 1]
        label = (once % classes).astype(np.int64)
        here, known = (np.bincount(label, rows, classes) for rows in (np.isin(once, keys), None))
        share = ((here + 1) / (known + 1))[(keys % classes).astype(np.int64)]
        likely = trained_on * share + 3 * np.sqrt(trained_on * share * (1 - share))
        return np.minimum(trained_on, np.ceil(likely))


def keys_of(row_hashes: RowHashes, bits: int, classes: int) -> Hashes:
    return (row_hashes.rows >> np.uint64(64 - bits)) * np.uint64(classes) + row_hashes.y.astype(
        np.uint64
    )


def copies_in(known: Hashes, keys: Hashes) -> Ints:
    """`known` is sorted."""
    return np.searchsorted(known, keys, "right") - np.searchsorted(known, keys, "left")


def earlier_copies(keys: Hashes) -> Ints:
    order = np.argsort(keys, kind="stable")
    earlier = np.empty(len(keys), dtype=np.int64)
    earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return earlier


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's finaliser."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def row_fingerprints(inputs: Inputs) -> Hashes:
    """Of what the model sees of each row.

    Numbers count in single precision, since a table that is loaded and saved again often
    changes in its last digit.
    """
    columns = [*inputs.numbers.T, *inputs.codes.T]
    if inputs.sparse is not None:
        slots = np.arange(inputs.sparse.shape[1], dtype=np.uint64)
        columns += [inputs.sparse @ (mixed(slots + np.uint64(k << 40)) / 2.0**64) for k in (0, 1)]
    hashes = np.zeros(len(inputs), dtype=np.uint64)
    with np.errstate(over="ignore"):
        for column in columns:
            single = column.astype(np.float32) + np.float32(0)  # Which makes -0.0 into 0.0.
            single[np.isnan(single)] = np.nan
            hashes = mixed(hashes ^ single.view(np.uint32))
    return hashes


def group_fingerprints(groups: pd.Series) -> Hashes:
    """Blind to letter case and leading zeros, which spreadsheets and parsers change."""

    def fingerprint(cell: object) -> int:
        text = cell_text(cell)
        if text is None:
            return NO_GROUP
        hashed = hashlib.blake2b(text.casefold().lstrip("0").encode(), digest_size=6)
        return int.from_bytes(hashed.digest()) + 1

    return map_cells(groups, fingerprint, np.int64).astype(np.uint64)


def squeezed(hashes: Hashes) -> NDArray[np.uint8]:
    """The gaps between sorted hashes, byte by byte, so that their zero bytes compress away."""
    gaps = np.diff(np.sort(hashes), prepend=np.uint64(0)).astype("<u8")
    return np.ascontiguousarray(gaps.view(np.uint8).reshape(-1, 8).T)


def restored(planes: NDArray[np.uint8]) -> Hashes:
    return np.ascontiguousarray(planes.T).view("<u8").ravel().cumsum(dtype=np.uint64)
