"""Random generators keyed by purpose, so that changing one part of a scenario reseeds no other."""

import hashlib

import numpy as np


def derive_seed(seed: int, purpose: str, *indices: int) -> int:
    """Return a 63-bit seed that depends on every argument and on nothing else."""
    label = "/".join(map(str, (seed, purpose, *indices)))
    return int.from_bytes(hashlib.sha256(label.encode()).digest()[:8]) >> 1


def create_rng(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Return a generator seeded by `derive_seed`. Rewording `purpose` changes published results."""
    return np.random.default_rng(derive_seed(seed, purpose, *indices))
