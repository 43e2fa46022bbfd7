"""Reads the report's data from a run's event log and ledger, one line at a time."""

from collections import Counter, defaultdict
from pathlib import Path

from swarm.experiments.report.io import Record, read_json_lines, validate_record_count
from swarm.experiments.report.run.tables import is_detailed_round

_MAX_INCIDENTS = 5000


def read_events(path: Path, round_count: int, detail_stride: int) -> Record:
    """Return the commits, defense reports, receipts, faults and incidents of `round_count` rounds."""
    commits, incidents, incident_count = [], [], 0
    defenses_by_round: defaultdict[int, list[Record]] = defaultdict(list)
    receipts: defaultdict[int, Counter[int]] = defaultdict(Counter)
    fault_tracker = _FaultTracker()
    for event in read_json_lines(path):
        for receiver, senders in event.get("receipts", {}).items():
            receipts[int(receiver)].update(senders)
        if event["event"] == "commit":
            commits.append({"committee": event["committee"], "links": event["links"]})
        elif event["event"] == "defense":
            if is_detailed_round(event["round"], detail_stride):
                defenses_by_round[event["round"]].append(event)
        elif event["event"] not in ("proposal", "receipts"):
            fault_tracker.handle_event(event)
            incident_count += 1
            if incident_count <= _MAX_INCIDENTS:
                incidents.append(event)
    validate_record_count(len(commits), round_count, "commits")
    for receiver, counts_by_sender in receipts.items():
        del counts_by_sender[receiver]  # receiving its own update discloses nothing to a node
    return {
        "commits": commits,
        "defenses": defenses_by_round,
        "receipts": {receiver: counts for receiver, counts in receipts.items() if counts},
        "faults": fault_tracker.faults,
        "outages": fault_tracker.outages,
        "incidents": incidents,
        "incident_count": incident_count,
    }


class _FaultTracker:
    """Pairs start and end events into intervals. The `end` of an interval that outlasts the run is None."""

    def __init__(self) -> None:
        self.faults: list[Record] = []
        self.outages: list[Record] = []
        """The intervals in which nodes were down, because of a crash or of churn."""
        self._faults_by_index: dict[int, Record] = {}
        self._open_churn_outages: dict[tuple[int, ...], Record] = {}

    def handle_event(self, event: Record) -> None:
        interval = {
            "start": event["seconds"],
            "end": None,
            "nodes": event.get("nodes") or event.get("between"),
        }
        match event["event"]:
            case "fault":
                interval["kind"] = event["kind"]
                self._faults_by_index[event["fault"]] = interval
                self.faults.append(interval)
                if event["kind"] == "crash":
                    self.outages.append(interval)
            case "recovery":
                self._faults_by_index[event["fault"]]["end"] = event["seconds"]
            case "down" if self._faults_by_index[event["fault"]]["kind"] == "churn":
                self._open_churn_outages[event["fault"], *event["nodes"]] = interval
                self.outages.append(interval)
            case "up" if self._faults_by_index[event["fault"]]["kind"] == "churn":
                self._open_churn_outages.pop((event["fault"], *event["nodes"]))["end"] = event["seconds"]


def read_blocks(path: Path, round_count: int, expected_head_hash: str) -> list[Record]:
    """Return a summary of each block, without validating it; `swarm verify` does that."""
    records = read_json_lines(path)
    genesis = next(records, {})
    blocks = [
        {name: block[name] for name in ("round", "hash", "model", "aggregator", "skipped")}
        | {name: len(block[name]) for name in ("updates", "accepted", "rejected", "refused", "evidence")}
        | {"signatures": len(block["certificate"]["signatures"])}
        for block in records
    ]
    validate_record_count(len(blocks), round_count, "blocks")
    if (blocks[-1] if blocks else genesis)["hash"] != expected_head_hash:
        raise ValueError("the hash of its last block differs from ledger_head in the summary")
    return blocks
