"""The tree along which a new model is distributed from the committee that committed it."""

from collections.abc import Sequence

import numpy as np

from swarm.network import DelayBounds

MAX_FAN_OUT = 4


def build_broadcast_tree(
    roots: Sequence[int], receivers: Sequence[int], bounds: DelayBounds
) -> tuple[dict[int, int], int]:
    """Return the source of each receiver that is not a root, and the depth of the tree.

    Receivers are assigned in order, each to the nearest node of the previous level that has a free slot.
    """
    sources: dict[int, int] = {}
    level, root_set, depth = list(roots), set(roots), 0
    unassigned = [node_id for node_id in receivers if node_id not in root_set]
    while unassigned:
        fan_out = min(MAX_FAN_OUT, -(-len(unassigned) // len(level)))
        next_level, unassigned = unassigned[: fan_out * len(level)], unassigned[fan_out * len(level) :]
        latencies_us = np.array(
            [bounds.get_latencies_us(source, next_level) for source in level], dtype=float
        )
        free_slots = [fan_out] * len(level)
        for column, node_id in enumerate(next_level):
            nearest_index = int(latencies_us[:, column].argmin())
            sources[node_id] = level[nearest_index]
            free_slots[nearest_index] -= 1
            if not free_slots[nearest_index]:
                latencies_us[nearest_index] = np.inf
        level, depth = next_level, depth + 1
    return sources, depth
