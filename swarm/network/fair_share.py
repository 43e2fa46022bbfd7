"""Incremental max-min fair rates for flows that share resources (link directions, uplinks and downlinks).

Progressive filling raises all rates together, and fixes each when one of its resources saturates. A change
above some rate cannot affect the rates fixed below it. So removing a flow recomputes only the flows with at
least its rate, and adding one recomputes only those above the minimum rate that it can get.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

# Loads LLVM, which parsing a scenario does not need.
lazy from swarm.kernels.max_min import create_max_min_solver


class FlowDemand(NamedTuple):
    resource_ids: list[int]
    capacities_bps: list[float]
    max_rate_bps: float


class RateAllocator:
    def __init__(self) -> None:
        self.rates_bps, self._max_rates_bps = np.empty(0), np.empty(0)
        # Flow i owns the next `_resource_counts[i]` elements of `_resource_indices`,
        # which index `_resource_ids` and `_capacities_bps`.
        self._resource_counts, self._resource_indices = np.empty(0, np.int64), np.empty(0, np.int64)
        self._resource_ids, self._capacities_bps = np.empty(0, np.int64), np.empty(0)
        self._min_stale_rate_bps = math.inf
        self._solver: Callable[[float], None] | None = None

    def deactivate_flow(self, index: int) -> None:
        """Set the rate of flow `index` to 0. It keeps its index until `retain_flows` removes it."""
        self._min_stale_rate_bps = min(self._min_stale_rate_bps, self.rates_bps[index])
        self.rates_bps[index] = 0

    def retain_flows(self, mask: np.ndarray) -> None:
        """Remove the flows for which `mask` is false."""
        self._resource_indices = self._resource_indices[mask.repeat(self._resource_counts)]
        self.rates_bps, self._max_rates_bps = self.rates_bps[mask], self._max_rates_bps[mask]
        self._resource_counts, self._solver = self._resource_counts[mask], None

    def add_flows(self, demands: Sequence[FlowDemand]) -> None:
        """Append a flow for each of `demands`, and reindex the resources in use."""
        id_lists, capacity_lists, max_rates_bps = zip(*demands, strict=True)
        used_indices = np.bincount(self._resource_indices).nonzero()[0]
        all_ids = np.concatenate(
            [self._resource_ids[used_indices], np.fromiter(chain.from_iterable(id_lists), np.int64)]
        )
        all_capacities_bps = np.concatenate(
            [self._capacities_bps[used_indices], np.fromiter(chain(*capacity_lists), float)]
        )
        index_map = np.empty_like(self._resource_ids)
        self._resource_ids, all_indices = np.unique(all_ids, return_inverse=True)
        index_map[used_indices] = all_indices[: len(used_indices)]
        added_indices = all_indices[len(used_indices) :]
        self._resource_indices = np.concatenate([index_map[self._resource_indices], added_indices])
        self._capacities_bps = np.empty(len(self._resource_ids))
        self._capacities_bps[all_indices] = all_capacities_bps
        self._resource_counts = np.concatenate([self._resource_counts, [len(ids) for ids in id_lists]])
        self._max_rates_bps = np.concatenate([self._max_rates_bps, max_rates_bps], dtype=float)
        self.rates_bps = np.concatenate([self.rates_bps, [math.inf] * len(demands)])
        self._solver = None
        min_share_bps = (self._capacities_bps / np.bincount(self._resource_indices))[added_indices].min()
        self._min_stale_rate_bps = min(self._min_stale_rate_bps, min_share_bps, *max_rates_bps)

    def update_rates(self) -> None:
        """Recompute the elements of `rates_bps` that added and deactivated flows may have changed."""
        min_stale_rate_bps, self._min_stale_rate_bps = self._min_stale_rate_bps, math.inf
        if len(self.rates_bps):
            self._solver = self._solver or create_max_min_solver(
                self.rates_bps,
                self._max_rates_bps,
                self._resource_counts,
                self._resource_indices,
                self._capacities_bps,
            )
            self._solver(min_stale_rate_bps)
