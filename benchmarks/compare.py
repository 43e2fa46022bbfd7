"""Installs the peers in an environment of their own, times each against Swarmscope, and prints ratios.

    python benchmarks/compare.py [--repeats N] [mnist resnet mlp own protocol witness rules precision]

With no names it runs them all, on the CPU. Leave the machine idle meanwhile.
"""

import argparse

import rounds
import rules
from peers.environment import install_peers

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    other_benchmarks = {
        "protocol": lambda: rounds.measure_protocol_fraction(arguments.repeats),
        "witness": lambda: rounds.measure_witness_cost(arguments.repeats),
        "rules": rules.compare_rules,
        "precision": rounds.compare_precisions,
    }
    if unknown := set(arguments.names) - {*rounds.COMPARISONS, *other_benchmarks}:
        parser.error(f"there is no {', '.join(sorted(unknown))}")
    install_peers()
    for name in arguments.names or (*rounds.COMPARISONS, *other_benchmarks):
        if name in other_benchmarks:
            other_benchmarks[name]()
        else:
            rounds.run_comparison(name, arguments.repeats)
