"""The output of `swarm verify`: what was checked, what was not, and warnings about the results."""

from collections import Counter
from pathlib import Path

from swarm.config.errors import ScenarioError
from swarm.config.terminal import print_line
from swarm.experiments.sweeps.marker import SweepMarker
from swarm.ledger import Ledger, LedgerError, read_ledger
from swarm.results import filenames
from swarm.results.comparison import VerificationError
from swarm.results.inventory import list_filenames
from swarm.results.verification import VerifiedRun, has_model, verify_ledger_and_model, verify_run
lazy from swarm.experiments.sweeps.verification import SweepVerifier  # loads SciPy

_MAX_LISTED_ITEMS = 10
_CHECKED_IN_RUN = (
    "Checked against the ledger: the model file, if any; the scenario's seed, rounds, defense names and "
    "protocol settings; and the hashes, verdicts, scores and counts in the summary, tables and events."
)
_UNCHECKED_IN_RUN = (
    "Not checked, as no ledger holds them: accuracies, other metrics, times, traffic, membership results, "
    "which nodes attacked and with what effect, the scenario's other keys, and report.html. The summary's "
    "totals and final metrics were compared only with the tables, and only where those determine them; for "
    "messages_sent they give a lower bound."
)
_UNCHECKED_IN_LEDGER = (
    "Not checked: that the ledger is complete, the run's other files, and whether an aggregator forged a "
    "model. Give the run's directory for those."
)
_UNCHECKED_SIGNER = "Not checked: who signed the ledger, since its keys derive from the seed."


def print_verification(path: Path) -> bool:
    """Verify the ledger, run or sweep at `path`, print the outcome, and return whether it is verified."""
    try:
        if path.is_file():
            _print_ledger(path, read_ledger(path))
            print_line(_UNCHECKED_IN_LEDGER)
        elif (path / filenames.SWEEP).exists() or SweepMarker.from_directory(path):
            _verify_sweep(path)
        elif any((path / filename).exists() for filename in list_filenames(True, True)):
            _print_run(path, verify_run(path))
            print_line(_CHECKED_IN_RUN)
            print_line(_UNCHECKED_IN_RUN)
        else:
            reason = f"has no {filenames.LEDGER} or {filenames.SWEEP}" if path.exists() else "does not exist"
            raise ScenarioError("", f"{reason}; give a run, a sweep or a ledger file", str(path))
    except (LedgerError, VerificationError) as error:
        _print_failure(path, error)
        return False
    print_line(_UNCHECKED_SIGNER)
    return True


def verify_published_run(directory: Path) -> Ledger | None:
    """Return the ledger of a run that has just ended, or print why it does not verify and return None."""
    try:
        ledger, _ = verify_ledger_and_model(directory)
    except (LedgerError, VerificationError) as error:
        _print_failure(directory, error)
        return None
    return ledger


def _print_failure(path: Path, error: Exception) -> None:
    print_line(f"{path}: NOT verified: {error}", stderr=True)


def _verify_sweep(directory: Path) -> None:
    verifier, tampered_points = SweepVerifier(directory), []
    for name, run in verifier.verify_points():
        _print_run(directory / name, run)
        tampered_points += [name] if run.tampered_rounds else []
    verifier.verify_tables()
    status_counts = Counter(point["status"] for point in verifier.points)
    statuses = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    print_line(f"{directory}: the sweep matches its record: {statuses}.")
    if tampered_points:
        print_line(f"WARNING: tampered models were committed in {_format_list(tampered_points)}.")
    print_line(
        f"Checked against {filenames.SWEEP}: each point's presence and summary, the means and both tables."
    )
    print_line(_CHECKED_IN_RUN)
    print_line(_UNCHECKED_IN_RUN)
    print_line("Not checked: the list of failed expectations, and why a point was skipped or failed.")
    if not verifier.has_checked_labels:
        print_line(
            "Not checked: that each point's case and swept values, but for the seed, are its scenario's."
        )
    if unrecorded := verifier.list_unrecorded_points():
        print_line(f"Not checked, as {filenames.SWEEP} does not list them: {_format_list(unrecorded)}.")


def _print_run(directory: Path, run: VerifiedRun) -> None:
    _print_ledger(directory, run.ledger)
    if rounds := run.tampered_rounds:
        round_counts = f"{len(rounds)} of {len(run.ledger)} rounds"
        print_line(f"  WARNING: tampered models were committed in {round_counts}: {_format_list(rounds)}.")
    if forks := run.summary.get("forks"):
        print_line(
            f"  WARNING: honest nodes committed different blocks (forks = {forks}); this is one branch."
        )


def _print_ledger(path: Path, ledger: Ledger) -> None:
    print_line(
        f"{path}: verified {len(ledger)} of {ledger.genesis.rounds} planned blocks, head {ledger.head.hash}."
    )
    if ledger.genesis.verify == "signatures" and has_model(ledger):
        print_line('  With verify = "signatures", no validator recomputed these models.')


def _format_list(items: list[int] | list[str]) -> str:
    return ", ".join(map(str, items[:_MAX_LISTED_ITEMS])) + (
        ", ..." if len(items) > _MAX_LISTED_ITEMS else ""
    )
