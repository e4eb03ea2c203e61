"""Test-time steps that read the other, unlabelled test embeddings."""

import numpy as np
from numpy.typing import NDArray

type Vectors = NDArray[np.float32]
type Indices = NDArray[np.intp]

NEIGHBOURS, EXPANSION_NEIGHBOURS, ORIGINAL_WEIGHT = 20, 6, 0.3  # k1, k2 and lambda
DISTANCES_AT_ONCE = 2**23


def lengths(vectors: Vectors) -> Vectors:
    """To divide by, so 1 for a zero vector."""
    squares = np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64)
    return np.sqrt(np.where(squares > 0, squares, 1)).astype(np.float32)


def unit_length(vectors: Vectors) -> Vectors:
    """In place. A zero vector stays zero."""
    vectors /= lengths(vectors)[:, None]
    return vectors


def remove_camera_means(vectors: Vectors, cameras: Indices) -> Vectors:
    """In place."""
    for camera in np.unique(cameras):
        vectors[cameras == camera] -= vectors[cameras == camera].mean(axis=0)
    return unit_length(vectors)


class Reranker:
    """k-reciprocal re-ranking (Zhong, Zheng, Cao and Li, 2017), with sparse neighbour sets."""

    def __init__(self, vectors: Vectors) -> None:
        from scipy import sparse  # slow to import, and only this option needs it

        count = len(vectors)
        nearest, self.farthest = _neighbours(vectors, min(NEIGHBOURS + 1, count))

        def top(k: int) -> sparse.csr_array:
            members = nearest[:, :k]
            starts = np.arange(count + 1) * members.shape[1]
            ones = np.ones(members.size, np.float32)
            return sparse.csr_array((ones, members.flatten(), starts), (count, count))

        full, half = (top(k + 1) * top(k + 1).T for k in (NEIGHBOURS, NEIGHBOURS // 2))
        # A neighbour brings its own set along if over two thirds of that set are neighbours too.
        shared = ((full @ half.T) * full).tocoo()
        shared.data = (3 * shared.data > 2 * half.sum(axis=1)[shared.col]).astype(np.float32)
        sets = (full + shared.tocsr() @ half).tocsr()
        sets.eliminate_zeros()
        for row in range(count):
            span = slice(sets.indptr[row], sets.indptr[row + 1])
            distances = _squared_distance(vectors[sets.indices[span]] @ vectors[row])
            weights = np.exp(-distances / self.farthest[row])
            sets.data[span] = weights / weights.sum()
        self.codes = (top(EXPANSION_NEIGHBOURS) @ sets / min(EXPANSION_NEIGHBOURS, count)).tocsr()
        self.codes_by_member = self.codes.T.tocsr()

    def adjust(self, similarities: Vectors, queries: Indices, gallery: Indices) -> Vectors:
        """Replaces cosine similarities, (queries, gallery), by the negated re-ranked distances."""
        for row, query in zip(similarities, queries, strict=True):
            span = slice(self.codes.indptr[query], self.codes.indptr[query + 1])
            others = self.codes_by_member[self.codes.indices[span]]
            own = np.repeat(self.codes.data[span], np.diff(others.indptr))
            overlap = np.bincount(others.indices, np.minimum(own, others.data), others.shape[1])
            jaccard = 1 - overlap[gallery] / (2 - overlap[gallery])
            original = _squared_distance(row) / self.farthest[query]
            row[:] = -((1 - ORIGINAL_WEIGHT) * jaccard + ORIGINAL_WEIGHT * original)
        return similarities


def _squared_distance(cosines: Vectors) -> Vectors:
    return np.maximum(2 - 2 * cosines, 0)


def _neighbours(vectors: Vectors, count: int) -> tuple[Indices, Vectors]:
    """Each vector's nearest, itself first, and its squared distance to the farthest."""
    nearest, farthest = [], []
    step = max(1, DISTANCES_AT_ONCE // len(vectors))
    for start in range(0, len(vectors), step):
        distances = _squared_distance(vectors[start : start + step] @ vectors.T)
        farthest.append(distances.max(axis=1))
        np.fill_diagonal(distances[:, start:], -1)
        found = np.argpartition(distances, count - 1, axis=1)[:, :count]
        order = np.take_along_axis(distances, found, axis=1).argsort(axis=1)
        nearest.append(np.take_along_axis(found, order, axis=1))
    return np.concatenate(nearest), np.maximum(np.concatenate(farthest), 1e-12)
