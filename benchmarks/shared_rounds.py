"""Twelve variants of the attack in `demac-mnist`: a sweep from an empty cache, against uncached runs.

python benchmarks/shared_rounds.py
"""

import os
import sys
import tempfile
import time
from itertools import product

import swarm

SWEEP_AXES = {"attacks.0.scale": [10, 20, 30, 100], "attacks.0.poison_rate": [0.08, 0.25, 0.47]}

with tempfile.TemporaryDirectory() as os.environ["SWARM_CACHE"]:
    started = time.perf_counter()
    sweep_heads = list(swarm.sweep("demac-mnist", {"sweep": SWEEP_AXES}).results.ledger_head)
    sweep_seconds = time.perf_counter() - started
print(f"sweep: {sweep_seconds:.0f} s", flush=True)

started = time.perf_counter()
variants = [dict(zip(SWEEP_AXES, values, strict=True)) for values in product(*SWEEP_AXES.values())]
uncached_heads = [
    swarm.run("demac-mnist", variant, cache=False).summary["ledger_head"] for variant in variants
]
uncached_seconds = time.perf_counter() - started
print(
    f"uncached runs: {uncached_seconds:.0f} s, "
    f"so the sweep takes {sweep_seconds / uncached_seconds:.2f} of that"
)
if sweep_heads != uncached_heads:
    sys.exit("the ledger heads differ")
print(f"all {len(set(uncached_heads))} distinct ledger heads are equal on both sides")
