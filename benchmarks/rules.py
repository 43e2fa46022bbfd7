"""Krum, the median, the trimmed mean and RFA against ByzFL's and Flower's, each at its best of three."""

import tempfile
from pathlib import Path

import numpy as np
from peers.environment import run_module
from peers.robust import LIBRARIES

SHAPES = ((10, 2_800_000), (100, 280_000))
MAX_RELATIVE_ERROR = 1e-3  # a peer counts only if its result is this close to Swarmscope's


def generate_updates(update_count: int, width: int):
    """Updates with a common direction and unequal noise. A fifth of them are shifted."""
    generator = np.random.default_rng(update_count)
    updates = generator.normal(size=(update_count, width)) * generator.uniform(
        0.5, 2, (update_count, 1)
    ) + generator.normal(size=width)
    updates[: update_count // 5] += 3
    return (1e-3 * generator.permutation(updates)).astype(np.float32)


def compare_rules() -> None:
    for update_count, width in SHAPES:
        print(
            f"\n{f'{update_count} x {width:,}, ms':<22}{''.join(f'{name:>13}' for name in LIBRARIES)}   ratio"
        )
        with tempfile.TemporaryDirectory() as directory:
            np.save(Path(directory, "updates.npy"), generate_updates(update_count, width))
            seconds = {
                name: run_module(
                    "peers.robust",
                    name,
                    directory,
                    update_count // 5,
                    in_peer_environment=name != "swarmscope",
                )
                for name in LIBRARIES
            }
            for rule, swarmscope_seconds in seconds["swarmscope"].items():
                peer_results = {
                    name: np.load(Path(directory, f"{name}-{rule}.npy"))
                    for name in seconds
                    if rule in seconds[name]
                }
                expected = peer_results.pop("swarmscope")
                agreeing_peers = [
                    name
                    for name in peer_results
                    if np.linalg.norm(peer_results[name] - expected)
                    <= MAX_RELATIVE_ERROR * np.linalg.norm(expected)
                ]
                cells = "".join(f"{1000 * seconds[name].get(rule, np.nan):13.0f}" for name in seconds)
                ratio = (
                    min((seconds[name][rule] for name in agreeing_peers), default=np.nan) / swarmscope_seconds
                )
                differing = ", ".join(sorted(set(peer_results) - set(agreeing_peers)))
                print(
                    f"{rule:<22}{cells}{ratio:7.1f}x{differing and f'  (different result: {differing})'}",
                    flush=True,
                )
