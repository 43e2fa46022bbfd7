"""The names of the files of a run and of a sweep."""

FORMAT = 1
"""The format version of summary.json and sweep.json."""

SCENARIO = "scenario.toml"
SUMMARY = "summary.json"
ROUNDS = "rounds.csv"
NODES = "nodes.csv"
UPDATES = "updates.csv"
MEMBERSHIP = "membership.csv"
ROC = "roc.csv"
EVENTS = "events.jsonl"
NETWORK = "network.json"
LEDGER = "ledger.jsonl"
MODEL = "model.safetensors"
REPORT = "report.html"

SWEEP = "sweep.json"
RESULTS = "results.csv"
MEANS = "means.csv"


def format_point_name(point_number: int) -> str:
    """Return the name of a sweep point's directory. `point_number` counts from 1."""
    return f"point-{point_number:04}"
