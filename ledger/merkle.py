"""Merkle trees and inclusion proofs, as in RFC 9162, section 2.1."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

_HASH_BYTES = 32


def hash_leaf(data: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + data).digest()


def _hash_children(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


def _compute_left_size(leaf_count: int) -> int:
    """Return the number of leaves in the left subtree: the largest power of two below `leaf_count`."""
    return 1 << ((leaf_count - 1).bit_length() - 1)


def compute_root(leaves: Sequence[bytes]) -> bytes:
    """Return the root hash of the tree over `leaves`, which are results of `hash_leaf`."""
    if len(leaves) <= 1:
        return leaves[0] if leaves else hashlib.sha256().digest()
    left_size = _compute_left_size(len(leaves))
    return _hash_children(compute_root(leaves[:left_size]), compute_root(leaves[left_size:]))


@dataclass(frozen=True)
class InclusionProof:
    leaf_index: int
    tree_size: int
    path: tuple[bytes, ...]
    """The hash of the sibling at each level, from the leaf to the root."""

    def proves(self, leaf: bytes, expected_root: bytes) -> bool:
        """Return whether the hash `leaf` is at `leaf_index` in the tree with the root `expected_root`."""
        if not 0 <= self.leaf_index < self.tree_size:
            return False
        if any(len(node_hash) != _HASH_BYTES for node_hash in (leaf, *self.path)):
            return False
        sibling_ranges = _list_sibling_ranges(self.leaf_index, self.tree_size)
        if len(sibling_ranges) != len(self.path):
            return False
        node_hash = leaf
        for sibling_range, sibling in zip(sibling_ranges, self.path, strict=True):
            is_left = sibling_range.stop <= self.leaf_index
            node_hash = _hash_children(sibling, node_hash) if is_left else _hash_children(node_hash, sibling)
        return node_hash == expected_root


def build_inclusion_proof(leaves: Sequence[bytes], leaf_index: int) -> InclusionProof:
    if not 0 <= leaf_index < len(leaves):
        raise IndexError(f"a tree of {len(leaves)} leaves has no leaf at index {leaf_index}")
    sibling_ranges = _list_sibling_ranges(leaf_index, len(leaves))
    path = tuple(compute_root(leaves[sibling_range]) for sibling_range in sibling_ranges)
    return InclusionProof(leaf_index, len(leaves), path)


def _list_sibling_ranges(leaf_index: int, tree_size: int) -> list[slice]:
    """Return the range of leaves under each sibling on the path from `leaf_index` to the root."""
    sibling_ranges, start, stop = [], 0, tree_size
    while stop - start > 1:
        split = start + _compute_left_size(stop - start)
        if leaf_index < split:
            sibling_ranges.append(slice(split, stop))
            stop = split
        else:
            sibling_ranges.append(slice(start, split))
            start = split
    return sibling_ranges[::-1]
