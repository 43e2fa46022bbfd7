"""Maximum mean discrepancy under a Gaussian kernel, from sums of kernel values.

For sets A and B, with S(A, B) the sum of k(a, b) over all pairs, diagonal included:

    MMD(A, B)^2 = S(A, A) / |A|^2 + S(B, B) / |B|^2 - 2 S(A, B) / (|A| |B|)

Adding samples to a set only adds to those sums, so each pair's kernel value is computed once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy.spatial.distance import pdist

from swarm.attacks.membership.api import Scores

_BLOCK_SIZE = 512  # one block of the kernel matrix is in memory at a time
_MAX_BANDWIDTH_POINTS = 1000


@dataclass(frozen=True)
class GaussianKernel:
    bandwidth: float

    @classmethod
    def from_points(cls, points: Scores) -> Self:
        """Use the median heuristic: the median nonzero distance among at most 1,000 evenly spaced points."""
        distances = pdist(points[:: -(-len(points) // _MAX_BANDWIDTH_POINTS)])
        return cls(float(np.median(distances[distances > 0])) if distances.any() else 1.0)

    def compute_row_sums(self, row_points: Scores, column_points: Scores) -> Scores:
        """Return, for each of `row_points`, the sum of its kernel values with all `column_points`."""
        # Centering avoids cancellation between close points. Outliers would move a mean far from all of them.
        center, sums = np.median(column_points, axis=0), np.zeros(len(row_points))
        row_points = (row_points - center) / self.bandwidth
        column_points = (column_points - center) / self.bandwidth
        for row_start in range(0, len(row_points), _BLOCK_SIZE):
            rows = slice(row_start, row_start + _BLOCK_SIZE)
            for column_start in range(0, len(column_points), _BLOCK_SIZE):
                columns = slice(column_start, column_start + _BLOCK_SIZE)
                sums[rows] += _compute_kernel_block(row_points[rows], column_points[columns]).sum(axis=1)
        return sums

    def compute_sum(self, points_a: Scores, points_b: Scores) -> float:
        """Return S(A, B)."""
        return float(self.compute_row_sums(points_a, points_b).sum())

    def compute_within_group_sums(self, groups: Scores) -> Scores:
        """Return S(X, X) for each X in the (groups, size, features) array `groups`."""
        if groups.shape[1] == 1:
            return np.ones(len(groups))
        return np.array([self.compute_sum(group, group) for group in groups])


def compute_mmd(
    sum_aa: Scores | float, size_a: int, sum_bb: float, size_b: int, sum_ab: Scores | float
) -> Scores:
    """Return MMD(A, B) from S(A, A), |A|, S(B, B), |B| and S(A, B)."""
    squared_mmd = sum_aa / size_a**2 + sum_bb / size_b**2 - 2 * sum_ab / (size_a * size_b)
    return np.asarray(np.sqrt(np.clip(squared_mmd, 0, None)))


def _compute_kernel_block(row_points: Scores, column_points: Scores) -> Scores:
    """Return the kernel matrix of points that are already divided by the bandwidth."""
    exponents = row_points @ column_points.T
    exponents -= np.square(row_points).sum(axis=1, keepdims=True) / 2
    exponents -= np.square(column_points).sum(axis=1) / 2
    np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)
    return np.asarray(exponents)
