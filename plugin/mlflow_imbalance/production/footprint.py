"""Which rows a model learnt from, so that it is never judged on them."""

from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.model.arrays import Flags, Floats, Ints
from mlflow_imbalance.production.arrays import pack_arrays, unpack_arrays
from mlflow_imbalance.production.fingerprints import NO_GROUP, Hashes, restored, squeezed

# A new row is taken for a known one once in 2**spare. Every trial's model carries the
# footprint, so a large table's gets about two bytes a row.
SMALL_TABLE, SPARE_BITS_IF_SMALL, SPARE_BITS = 20_000, 26, 13
CLEAR_EXCESS = 0.001


@dataclass(frozen=True)
class Marks:
    """Some rows as a footprint knows them. `y` counts in the model's own order of labels."""

    rows: Hashes
    y: Ints
    groups: Hashes | None = None
    time: Floats | None = None


@dataclass(frozen=True)
class Footprint:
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
    def of(cls, learnt: Marks, unseen: Marks | None, classes: int, gap: float = 0.0) -> "Footprint":
        """Without `unseen` rows, each row is matched against the other learnt ones."""
        spare = SPARE_BITS_IF_SMALL if len(learnt.y) <= SMALL_TABLE else SPARE_BITS
        bits = len(learnt.y).bit_length() + spare
        keys = keys_of(learnt, bits, classes)
        sample, known = unseen or learnt, np.sort(keys)
        matched = copies_in(known, keys_of(sample, bits, classes)) > (unseen is None)
        natural = np.array([np.bincount(sample.y, rows, classes) for rows in (matched, None)]).T
        groups = None if learnt.groups is None else np.setdiff1d(learnt.groups, np.uint64(NO_GROUP))
        until = None if learnt.time is None else float(learnt.time.max()) + gap
        return cls(known, bits, natural.astype(np.int64), groups, until)

    def as_bytes(self) -> bytes:
        groups = None if self.groups is None else squeezed(self.groups)
        return pack_arrays({**vars(self), "keys": squeezed(self.keys), "groups": groups})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Footprint":
        stored = unpack_arrays(content)
        return cls(
            restored(stored["keys"]),
            int(stored["bits"]),
            stored["natural"],
            restored(stored["groups"]) if "groups" in stored else None,
            float(stored["until"]) if "until" in stored else None,
        )

    def covers(self, marks: Marks) -> Flags:
        """The rows to leave out: by date or group where those are known, else by their values."""
        covered, settled = np.zeros((2, len(marks.y)), dtype=bool)
        if self.until is not None and marks.time is not None:
            covered |= marks.time <= self.until
            settled |= np.isfinite(marks.time)
        if self.groups is not None and marks.groups is not None:
            covered |= np.isin(marks.groups, self.groups)
            settled |= marks.groups != NO_GROUP
        rest = np.flatnonzero(~settled)
        covered[rest] = self._copies(keys_of(marks, self.bits, len(self.natural))[rest])
        return covered

    def _copies(self, keys: Hashes) -> Flags:
        classes = np.uint64(len(self.natural))
        learnt, y = copies_in(self.keys, keys), (keys % classes).astype(np.int64)
        unique = self._never_repeats()
        if not unique.all() and not self._exceeds_nature(learnt > 0, y):
            return unique[y] & (earlier_copies(keys) < learnt)
        copies = earlier_copies(keys) < self._copies_present(keys, learnt)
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

    def _copies_present(self, keys: Hashes, learnt: Ints) -> Floats:
        """At most how many of a key's learnt copies are among `keys`.

        When a fifth of the rows that were learnt once are here, so are about a fifth of a
        common row's copies; its other copies here are new cases.
        """
        classes = np.uint64(len(self.natural))
        once = self.keys[copies_in(self.keys, self.keys) == 1]
        label = (once % classes).astype(np.int64)
        here, known = (np.bincount(label, rows, classes) for rows in (np.isin(once, keys), None))
        share = ((here + 1) / (known + 1))[(keys % classes).astype(np.int64)]
        likely = learnt * share + 3 * np.sqrt(learnt * share * (1 - share))
        return np.minimum(learnt, np.ceil(likely))


def keys_of(marks: Marks, bits: int, classes: int) -> Hashes:
    return (marks.rows >> np.uint64(64 - bits)) * np.uint64(classes) + marks.y.astype(np.uint64)


def copies_in(known: Hashes, keys: Hashes) -> Ints:
    """`known` is sorted."""
    return np.searchsorted(known, keys, "right") - np.searchsorted(known, keys, "left")


def earlier_copies(keys: Hashes) -> Ints:
    order = np.argsort(keys, kind="stable")
    earlier = np.empty(len(keys), dtype=np.int64)
    earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return earlier
