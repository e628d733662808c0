"""Holds decision trees as plain arrays, and scores them with NumPy alone."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .array_types import Floats
from .serialization import stored

# A block has at most so many pairs of a tree and a row, to stay in the processor's cache, and so
# many cells, since a sparse block is made dense.
MAX_PATHS, MAX_CELLS = 48_000, 4_000_000
# Dropping the paths that have reached a leaf costs as much as several more steps.
STEPS_BETWEEN_CHECKS = 8


@stored("trees")
class Trees:
    """Holds some trees, with their nodes laid end to end.

    Attributes
    ----------
    roots : The first node of each tree.
    feature, threshold : A row goes right if its value, in single precision, is above the threshold.
    children : How many nodes further on the left and the right child are. Both are 0 at a leaf.
    leaf_values : A row of outputs for each leaf, in the order of the nodes.
    """

    roots: Any
    feature: Any
    threshold: Any
    children: Any
    leaf_values: Floats

    def __post_init__(self) -> None:
        is_leaf = self.children == 0
        # A child that came before its parent could keep a row circling for ever.
        valid = self.children.min() >= 0 and (is_leaf[:, 0] == is_leaf[:, 1]).all()
        if not valid or is_leaf[:, 0].sum() != len(self.leaf_values):
            raise ValueError("its trees are malformed")

    @classmethod
    def from_sklearn(
        cls, trees: Sequence[Any], values: Sequence[Floats], columns: Sequence[Any] | None = None
    ) -> "Trees":
        """Copies the `tree_` of some estimators, given the outputs of each one's nodes.

        `columns` are those of the matrix that each tree was fitted on, if not all in order.
        """
        feature = [np.maximum(tree.feature, 0) for tree in trees]
        if columns is not None:
            feature = [own[each] for own, each in zip(columns, feature, strict=True)]
        children = np.vstack([np.column_stack([t.children_left, t.children_right]) for t in trees])
        children -= np.concatenate([np.arange(tree.node_count) for tree in trees])[:, None]
        # Rounded down, a threshold splits single-precision values exactly as it did.
        exact = np.concatenate([tree.threshold for tree in trees])
        threshold = exact.astype(np.float32)
        return cls(
            np.cumsum([0, *(tree.node_count for tree in trees[:-1])]),
            np.concatenate(feature).astype(np.int32),
            np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold),
            np.maximum(children, 0).astype(np.int32),
            np.vstack(values)[children[:, 0] < 0],
        )

    def total(self, matrix: Any) -> Floats:
        """Sums each row's outputs over the trees. The matrix has no missing values."""
        columns = self._lookups[0]
        step = max(min(MAX_PATHS // len(self.roots), MAX_CELLS // len(columns)), 1)
        matrix = matrix[:, columns].astype(np.float32)
        blocks = (matrix[start : start + step] for start in range(0, matrix.shape[0], step))
        return np.vstack([self._block_total(block) for block in blocks])

    def _block_total(self, block: Any) -> Floats:
        _, feature, children, leaf_number = self._lookups
        (rows, width), trees = block.shape, len(self.roots)
        cells = (block.toarray() if sparse.issparse(block) else block).ravel()
        node, row_start = np.repeat(self.roots, rows), np.tile(np.arange(rows) * width, trees)
        path, leaf = np.arange(len(node)), np.empty_like(node)
        while len(node):
            for _ in range(STEPS_BETWEEN_CHECKS):
                goes_right = cells.take(row_start + feature.take(node)) > self.threshold.take(node)
                node = children.take(2 * node + goes_right)
            leaf[path] = reached = leaf_number.take(node)
            unfinished = np.flatnonzero(reached < 0)
            node, row_start, path = (each.take(unfinished) for each in (node, row_start, path))
        return self.leaf_values.take(leaf.reshape(trees, rows), axis=0).sum(axis=0)

    @cached_property
    def _lookups(self) -> tuple[Any, ...]:
        """Returns the columns in use, and each node's column, children and leaf number."""
        is_used, is_leaf = np.bincount(self.feature) > 0, self.children[:, 0] == 0
        return (
            np.flatnonzero(is_used),
            (np.cumsum(is_used) - 1)[self.feature],
            (self.children + np.arange(len(is_leaf))[:, None]).ravel(),
            np.where(is_leaf, np.cumsum(is_leaf) - 1, -1),
        )
