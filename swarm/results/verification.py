"""Verifies a run's files against its ledger. It needs only the files, and no torch."""

import hashlib
import json
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarm.config.errors import ScenarioError
from swarm.ledger import Ledger, LedgerError, read_ledger
from swarm.ledger.election import Election
from swarm.ledger.records import NO_MODEL_HASH
from swarm.results import filenames
from swarm.results.comparison import Record, VerificationError, compare_values, wrap_parse_errors
from swarm.results.result import read_summary
from swarm.results.table_verification import TableVerifier


@dataclass(frozen=True)
class VerifiedRun:
    ledger: Ledger
    summary: Record
    tampered_rounds: list[int]
    """The rounds that committed a tampering aggregator's model, according to rounds.csv."""


def verify_run(directory: Path) -> VerifiedRun:
    """Verify all that the ledger in `directory` determines, or raise `LedgerError` or `VerificationError`."""
    ledger, summary = verify_ledger_and_model(directory)
    node_count = _check_scenario(directory / filenames.SCENARIO, ledger)
    tables = TableVerifier(directory, ledger, summary)
    with wrap_parse_errors(directory / filenames.SUMMARY):  # every other file is wrapped where it is read
        tables.check_rounds()
        tables.check_updates()
        tables.check_nodes(node_count)
        tables.check_membership()
    rounds_with_verdicts = _check_events(directory / filenames.EVENTS, ledger, tables.commit_seconds)
    tables.check_false_positive_rate(rounds_with_verdicts)
    with wrap_parse_errors(directory / filenames.NETWORK) as path:
        compare_values(path.name, json.loads(path.read_bytes()), {"nodes": node_count}, filenames.SCENARIO)
    return VerifiedRun(ledger, summary, tables.tampered_rounds)


def verify_ledger_and_model(directory: Path) -> tuple[Ledger, Record]:
    """Return the ledger and the summary, after checking the summary's hashes and counts, and the model."""
    with wrap_parse_errors(directory / filenames.LEDGER) as path:
        ledger = read_ledger(path)
    try:
        summary = read_summary(directory)
    except ScenarioError as error:
        raise VerificationError(str(error)) from None
    _check_summary(summary, ledger)
    _check_model(directory / filenames.MODEL, ledger)
    return ledger, summary


def has_model(ledger: Ledger) -> bool:
    return ledger.genesis.model != NO_MODEL_HASH


def _check_summary(summary: Record, ledger: Ledger) -> None:
    summary_block_count = summary.get("rounds_committed")
    if isinstance(summary_block_count, int) and summary_block_count > len(ledger):
        reason = f"it is missing: the ledger is truncated, as the summary counts {summary_block_count} blocks"
        raise LedgerError(len(ledger) + 1, reason)
    expected: dict[str, Any] = {
        "rounds_committed": len(ledger),
        "status": "finished" if len(ledger) == ledger.genesis.rounds else "stalled",
        "ledger_head": ledger.head.hash,
        "model_hash": ledger.head.model if has_model(ledger) else None,
        "skipped_rounds": sum(block.skipped is not None for block in ledger),
        "refused_updates": sum(len(block.refused) for block in ledger),
        "equivocations": sum(len(block.evidence) for block in ledger),
    }
    if expected["status"] == "finished":
        failed_attempts = sum(entry.certificate.attempt for entry in ledger.entries)
        expected |= {"failed_attempts": failed_attempts, "stall_reason": None}
    if "defense_steps" in summary:
        with wrap_parse_errors(Path(filenames.SUMMARY)):
            summary = {**summary, "defense_steps": [step["kind"] for step in summary["defense_steps"]]}
        expected["defense_steps"] = list(ledger.genesis.defenses)
    compare_values(filenames.SUMMARY, summary, expected)


def _check_model(path: Path, ledger: Ledger) -> None:
    if not has_model(ledger):
        if path.exists():
            raise VerificationError(f"{path.name} is not this run's: the ledger is of a timing-only run")
        return
    with wrap_parse_errors(path), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != ledger.head.model:
            raise VerificationError(f"{path.name} is not the model that block {len(ledger)} names")


def _check_scenario(path: Path, ledger: Ledger) -> int:
    """Return the scenario's number of nodes. It is read as plain TOML, so none of its code runs."""
    genesis = ledger.genesis
    with wrap_parse_errors(path):
        scenario = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        protocol, election = scenario["protocol"], scenario["protocol"]["election"]
        has_equal_weights = len({member.weight for member in genesis.members}) == 1
        # By key: the scenario's value, and the ledger's.
        pairs = {
            "seed": (scenario["seed"], genesis.seed),
            "rounds": (scenario["rounds"], genesis.rounds),
            "defenses": (
                [defense["kind"].rpartition(":")[2] for defense in scenario.get("defenses", [])],
                list(genesis.defenses),
            ),
            "timing-only": (scenario["model"]["kind"] == "none", not has_model(ledger)),
            "protocol.validators": (protocol["validators"], genesis.validators),
            "protocol.verify": (protocol["verify"], genesis.verify),
            "protocol.min_updates": (protocol["min_updates"], genesis.min_updates),
            "protocol.election": (election if election == "round_robin" else "weighted", genesis.election),
            "equal election weights": (election == "random" or has_equal_weights, has_equal_weights),
        }
        for key, (actual, expected) in pairs.items():
            compare_values(path.name, {key: actual}, {key: expected})
        for block in ledger:
            compare_values(path.name, scenario["training"], {"trainers_per_round": len(block.trainers)})
        return int(scenario["network"]["nodes"])


def _check_events(path: Path, ledger: Ledger, commit_seconds: list[float]) -> list[int]:
    """Return the rounds in which a defense step classified the updates as accepted or rejected."""
    rounds_with_verdicts = []
    election, commit_count = Election(ledger.genesis), 0
    steps_by_round: defaultdict[int, list[Record]] = defaultdict(list)
    with wrap_parse_errors(path), path.open(encoding="utf-8-sig") as lines:
        for event in map(json.loads, filter(str.strip, lines)):
            if event["event"] == "defense":
                steps_by_round[event["round"]].append(event)
            elif event["event"] == "commit":
                if (commit_count := commit_count + 1) > len(ledger):
                    continue
                block, location = ledger[commit_count - 1], f"{path.name} commit {commit_count}"
                committee = list(election.get_committee(block.round))
                compare_values(
                    location, event, {"round": block.round, "block": block.hash, "committee": committee}
                )
                compare_values(
                    location, event, {"seconds": commit_seconds[commit_count - 1]}, filenames.ROUNDS
                )
                steps = steps_by_round.pop(block.round, [])
                if any(step["rejected"] is not None for step in steps):
                    rounds_with_verdicts.append(block.round)
                actual = {
                    "defenses": [step["kind"] for step in steps],
                    "rejected": sorted(node_id for step in steps for node_id in step["rejected"] or ()),
                }
                # No step runs in a skipped round, or after one that has rejected every update.
                step_count = None if block.accepted else len(steps)
                expected = {
                    "defenses": list(ledger.genesis.defenses[:step_count]),
                    "rejected": sorted(block.rejected),
                }
                compare_values(f"{path.name} round {block.round}", actual, expected)
    compare_values(path.name, {"commits": commit_count}, {"commits": len(ledger)})
    return rounds_with_verdicts
