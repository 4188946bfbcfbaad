"""Approximate nearest neighbors by cosine similarity, with an inverted file index."""

import math
from collections.abc import Iterator

import numpy as np

from lipreading.quality.signatures import normalize_vectors

_PROBE_COUNT = 4  # The cells in which each query is searched.
_MIN_CELL_SIZE = 512  # On average.
_SAMPLES_PER_CELL = 32
_KMEANS_ITERATIONS = 3
_BLOCK_ELEMENTS = 2**21  # Of one similarity matrix.


class NeighborIndex:
    """Partitions unit vectors into at most sqrt(n) cells by k-means, and searches only the cells nearest to a query."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors
        self._centroids = _fit_centroids(vectors)
        self._cell_indices = _search_exactly(vectors, self._centroids, 1)[0][:, 0]

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and similarities of the `count` nearest vectors in each cell that a query probes.

        Both have a row for each of `queries`, unordered. A missing neighbor has a similarity of minus infinity.
        """
        probe_count = min(_PROBE_COUNT, len(self._centroids))
        probed_cells = _search_exactly(queries, self._centroids, probe_count)[0].ravel()
        indices = np.zeros((len(probed_cells), count), np.int32)
        similarities = np.full(indices.shape, -np.inf, np.float32)
        for probes, members in zip(self._group(probed_cells), self._group(self._cell_indices), strict=True):
            if len(probes) and len(members):
                nearest, similarities[probes] = _search_exactly(
                    queries[probes // probe_count], self._vectors[members], count
                )
                indices[probes] = members[nearest]
        return indices.reshape(len(queries), -1), similarities.reshape(len(queries), -1)

    def _group(self, cell_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each cell, the positions of its index in `cell_indices`."""
        sizes = np.bincount(cell_indices, minlength=len(self._centroids))
        yield from np.split(np.argsort(cell_indices, kind="stable"), sizes.cumsum()[:-1])


def _fit_centroids(vectors: np.ndarray) -> np.ndarray:
    cell_count = max(min(math.isqrt(len(vectors)), len(vectors) // _MIN_CELL_SIZE), 1)
    samples = vectors[np.random.default_rng(0).permutation(len(vectors))[: cell_count * _SAMPLES_PER_CELL]]
    centroids = samples[:cell_count].copy()
    for _ in range(_KMEANS_ITERATIONS):
        np.add.at(centroids, _search_exactly(samples, centroids, 1)[0][:, 0], samples)
        normalize_vectors(centroids)
    return centroids


def _search_exactly(queries: np.ndarray, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and similarities of the `count` nearest `vectors` of each of `queries`, nearest first."""
    indices = np.empty((len(queries), count), np.int32)
    similarities = np.empty(indices.shape, np.float32)
    block_size = math.ceil(_BLOCK_ELEMENTS / len(vectors))
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        matrix = queries[block] @ vectors.T
        rows = np.arange(len(matrix))
        for rank in range(count):  # For a small count, this is several times faster than argpartition.
            indices[block, rank] = matrix.argmax(axis=1)
            similarities[block, rank] = matrix[rows, indices[block, rank]]
            matrix[rows, indices[block, rank]] = -np.inf
    return indices, similarities
