"""Recognises a model's training rows by their hashes, so that it is never evaluated on them."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlflow_imbalance.model.array_types import Floats, Ints, Mask
from mlflow_imbalance.model.cells import cell_text, map_cells
from mlflow_imbalance.model.schema import Inputs
from mlflow_imbalance.model.serialization import pack_arrays, unpack_arrays

# A new row is mistaken for a training row once in 2**spare. Every trial's model stores the
# index, so that of a large table is kept to about two bytes a row.
SMALL_TABLE, SPARE_BITS_IF_SMALL, SPARE_BITS = 20_000, 26, 13
EXCESS_P_VALUE = 0.001
# If this share of every class repeats by chance, the test for training rows may well miss them.
MANY_REPEATS = 0.2

Hashes = NDArray[np.uint64]
NO_GROUP = 0


@dataclass(frozen=True)
class RowHashes:
    """Holds the hashes, labels, groups and times of rows. `y` uses the model's order of labels."""

    rows: Hashes
    y: Ints
    groups: Hashes | None = None
    time: Floats | None = None


@dataclass(frozen=True)
class TrainingRowIndex:
    """Holds enough of a training table to recognise its rows. The fields are the npz file's keys.

    Attributes
    ----------
    keys : For each row, the first `bits` of its hash, times the number of classes, plus its label.
    natural : For each class, how many unseen rows matched a key by chance, and out of how many.
        Some tables repeat rows naturally.
    groups : The hashes of the training rows' groups.
    until : The latest time in the training rows, plus the study's `--gap`.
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
        """Indexes the training rows, and measures how often `unseen` rows match them by chance.

        Without `unseen` rows, each training row is matched against the other training rows.
        """
        spare = SPARE_BITS_IF_SMALL if len(trained_on.y) <= SMALL_TABLE else SPARE_BITS
        bits = len(trained_on.y).bit_length() + spare
        keys = row_keys(trained_on, bits, classes)
        sample, known = unseen or trained_on, np.sort(keys)
        matched = count_copies(known, row_keys(sample, bits, classes)) > (unseen is None)
        natural = np.array([np.bincount(sample.y, rows, classes) for rows in (matched, None)]).T
        if (groups := trained_on.groups) is not None:
            groups = np.setdiff1d(groups, np.uint64(NO_GROUP))
        until = None if trained_on.time is None else float(trained_on.time.max()) + gap
        return cls(known, bits, natural.astype(np.int64), groups, until)

    def as_bytes(self) -> bytes:
        groups = None if self.groups is None else delta_encode(self.groups)
        return pack_arrays({**vars(self), "keys": delta_encode(self.keys), "groups": groups})

    @classmethod
    def from_bytes(cls, content: bytes) -> "TrainingRowIndex":
        stored = unpack_arrays(content)
        return cls(
            delta_decode(stored["keys"]),
            int(stored["bits"]),
            stored["natural"],
            delta_decode(stored["groups"]) if "groups" in stored else None,
            float(stored["until"]) if "until" in stored else None,
        )

    def covers(self, row_hashes: RowHashes, overlaps: bool = False) -> Mask:
        """Returns which rows count as trained on: by date or group where known, else by value.

        `overlaps` says that some of them are known to be training rows.
        """
        covered, rest = self._by_date_or_group(row_hashes)
        keys = row_keys(row_hashes, self.bits, len(self.natural))[rest]
        covered[rest] = self._match_values(keys, overlaps)
        return covered

    def cannot_rule_out(self, row_hashes: RowHashes) -> Mask:
        """Returns which rows may be training rows that `covers` misses, as so many rows repeat.

        No label is used, so that a row's label never decides which model scores it.
        """
        doubtful, (repeated, rows) = np.zeros(len(row_hashes.y), dtype=bool), self.natural.T
        if (repeated >= MANY_REPEATS * rows).all():
            rest, classes = self._by_date_or_group(row_hashes)[1], len(self.natural)
            values = row_keys(row_hashes, self.bits, classes)[rest] // np.uint64(classes)
            doubtful[rest] = count_copies(self.keys // np.uint64(classes), values) > 0
        return doubtful

    def _by_date_or_group(self, row_hashes: RowHashes) -> tuple[Mask, Ints]:
        """Returns which rows a date or a group covers, and the positions of rows with neither."""
        covered, settled = np.zeros((2, len(row_hashes.y)), dtype=bool)
        if self.until is not None and row_hashes.time is not None:
            covered |= row_hashes.time <= self.until
            settled |= np.isfinite(row_hashes.time)
        if self.groups is not None and row_hashes.groups is not None:
            covered |= np.isin(row_hashes.groups, self.groups)
            settled |= row_hashes.groups != NO_GROUP
        return covered, np.flatnonzero(~settled)

    def _match_values(self, keys: Hashes, overlaps: bool) -> Mask:
        """Returns which keys are training rows, rather than new rows with the same values."""
        classes = np.uint64(len(self.natural))
        trained_on, y = count_copies(self.keys, keys), (keys % classes).astype(np.int64)
        unique = self._never_repeats()
        if not (overlaps or unique.all() or self._exceeds_chance(trained_on > 0, y)):
            return unique[y] & (earlier_copies(keys) < trained_on)
        copies = earlier_copies(keys) < self._copies_present(keys, trained_on)
        # A row whose label has been corrected since was still trained on.
        values, known = keys // classes, self.keys // classes
        relabelled = (count_copies(known, values) == 1) & ~np.isin(values, values[copies])
        return copies | (relabelled & (earlier_copies(values) == 0))

    def _never_repeats(self) -> Mask:
        """Returns, for each class, whether a match can only be a training row."""
        classes = len(self.natural)
        repeated = self.keys[1:][np.diff(self.keys) == 0] % np.uint64(classes)
        return (self.natural[:, 0] == 0) & ~np.isin(np.arange(classes), repeated)

    def _exceeds_chance(self, matched: Mask, y: Ints) -> bool:
        """Returns whether more rows match than chance explains, by Fisher's exact test.

        Each class is tested separately, since old positives are few among all the rows.
        """
        from scipy.stats import hypergeom  # A slow import, which most commands never need.

        (natural, tested), classes = self.natural.T, len(self.natural)
        found, among = (np.bincount(y, rows, classes).astype(np.int64) for rows in (matched, None))
        p_values = hypergeom.sf(found - 1, among + tested, found + natural, among)
        return bool((p_values < EXCESS_P_VALUE).any())

    def _copies_present(self, keys: Hashes, trained_on: Ints) -> Floats:
        """Estimates at most how many of each key's training copies are among `keys`.

        When a fifth of the rows that occurred once in training are here, so are about a fifth of a
        common row's copies. Its other copies here are new cases.
        """
        classes = np.uint64(len(self.natural))
        once = self.keys[count_copies(self.keys, self.keys) == 1]
        label = (once % classes).astype(np.int64)
        here, known = (np.bincount(label, rows, classes) for rows in (np.isin(once, keys), None))
        share = ((here + 1) / (known + 1))[(keys % classes).astype(np.int64)]
        likely = trained_on * share + 3 * np.sqrt(trained_on * share * (1 - share))
        return np.minimum(trained_on, np.ceil(likely))


def row_keys(row_hashes: RowHashes, bits: int, classes: int) -> Hashes:
    """Combines the first `bits` of each row's hash with its label."""
    prefixes = row_hashes.rows >> np.uint64(64 - bits)
    return prefixes * np.uint64(classes) + row_hashes.y.astype(np.uint64)


def count_copies(known: Hashes, keys: Hashes) -> Ints:
    """Returns how often each key occurs in `known`, which is sorted."""
    return np.searchsorted(known, keys, "right") - np.searchsorted(known, keys, "left")


def earlier_copies(keys: Hashes) -> Ints:
    """Returns, for each key, how often it has already occurred in `keys`."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()


def splitmix64(values: Hashes) -> Hashes:
    """Scrambles 64-bit integers with SplitMix64's finaliser."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_rows(inputs: Inputs) -> Hashes:
    """Hashes the values that the model sees in each row.

    Numbers are hashed in single precision, since a table that is loaded and saved again often
    changes in its last digit.
    """
    columns = [*inputs.numbers.T, *inputs.codes.T]
    if inputs.sparse is not None:
        slots = np.arange(inputs.sparse.shape[1], dtype=np.uint64)
        columns += [
            inputs.sparse @ (splitmix64(slots + np.uint64(k << 40)) / 2.0**64) for k in (0, 1)
        ]
    hashes = np.zeros(len(inputs), dtype=np.uint64)
    with np.errstate(over="ignore"):
        for column in columns:
            single = column.astype(np.float32) + np.float32(0)  # Adding 0 turns -0.0 into 0.0.
            single[np.isnan(single)] = np.nan
            hashes = splitmix64(hashes ^ single.view(np.uint32))
    return hashes


def hash_groups(groups: pd.Series) -> Hashes:
    """Hashes group ids, ignoring letter case and leading zeros, which spreadsheets change."""

    def hash_cell(cell: object) -> int:
        text = cell_text(cell)
        if text is None:
            return NO_GROUP
        hashed = hashlib.blake2b(text.casefold().lstrip("0").encode(), digest_size=6)
        return int.from_bytes(hashed.digest()) + 1

    return map_cells(groups, hash_cell, np.int64).astype(np.uint64)


def delta_encode(hashes: Hashes) -> NDArray[np.uint8]:
    """Returns the differences between sorted hashes by byte, so that zero bytes compress away."""
    deltas = np.diff(np.sort(hashes), prepend=np.uint64(0)).astype("<u8")
    return np.ascontiguousarray(deltas.view(np.uint8).reshape(-1, 8).T)


def delta_decode(planes: NDArray[np.uint8]) -> Hashes:
    return np.ascontiguousarray(planes.T).view("<u8").ravel().cumsum(dtype=np.uint64)
