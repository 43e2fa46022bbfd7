import csv
import json
import shutil

import pytest
from commands import ROOT, TIMING_SCENARIO, invoke_cli, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

import swarm
from swarm.experiments.fuzzer import generate_scenario
from swarm.results.csv_io import TableWriter, read_table
from swarm.results.verification import verify_run

STORED_DIRECTORY = ROOT / "tests" / "stored"


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "format-1-learning", tmp_path / "run")


@pytest.fixture(scope="module")
def new_sweep(tmp_path_factory):
    """The same points as the stored sweep."""
    config = {"rounds": 2, "model": {"kind": "none", "size": "1MB"}, "network": {"nodes": 4}}
    config |= {
        "sweep": {"seed": [1, 2]},
        "cases": [{"name": "fast"}, {"name": "=slow", "network.latency": "80ms"}],
    }
    return swarm.sweep(config, workers=1)


@pytest.fixture(params=["stored", "new", "new without its marker"])
def sweep_directory(request, new_sweep, tmp_path):
    source = STORED_DIRECTORY / "format-1-sweep" if request.param == "stored" else new_sweep.folder
    ignored = shutil.ignore_patterns("report.html", *[".sweep-*"] * ("without" in request.param))
    directory = shutil.copytree(source, tmp_path / "sweep", ignore=ignored)
    assert invoke_cli("verify", directory).exit_code == 0
    return directory


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def edit_cell(path, column, value):
    rows = list(csv.reader(path.read_text().splitlines()))
    rows[-1][rows[0].index(column)] = value
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def assert_not_verified(directory, expected_message):
    outcome = invoke_cli("verify", directory)
    assert outcome.exit_code == 1 and expected_message in outcome.stderr, outcome.output


@pytest.mark.parametrize(
    ("filename", "old", "new", "expected_message"),
    [
        ("scenario.toml", "seed = 4", "seed = 5", "scenario.toml says seed = 5, and the ledger says 4"),
        ("scenario.toml", "rounds = 3", "rounds = 30", "rounds = 30"),
        ("scenario.toml", '"krum"', '"median"', 'defenses = ["median"]'),
        ("scenario.toml", "defenses = [", "unused = [", "defenses = []"),
        ("scenario.toml", "validators = 5", "validators = 4", "protocol.validators"),
        ("scenario.toml", '"recompute"', '"signatures"', "protocol.verify"),
        ("scenario.toml", '"random"', '"round_robin"', "protocol.election"),
        ("scenario.toml", "min_updates = 5", "min_updates = 4", "protocol.min_updates"),
        ("scenario.toml", "trainers_per_round = 5", "trainers_per_round = 4", "trainers_per_round"),
        ("scenario.toml", "nodes = 5", "nodes = 50", "nodes.csv row 6 is missing"),
        ("scenario.toml", "nodes = 5", "nodes = 4", "the ledger has node 4"),
        ("summary.json", '"accuracy": 0.1', '"accuracy": 0.9', "summary.json says accuracy = 0.9"),
        ("summary.json", '"detection_precision": 0.25', '"detection_precision": 1.0', "detection_precision"),
        ("summary.json", '"detection_recall": 1.0', '"detection_recall": null', "detection_recall"),
        (
            "summary.json",
            'positive_rate": 0.75',
            'positive_rate": 0.25',
            "detection_false_positive_rate = 0.25",
        ),
        (
            "summary.json",
            'positive_rate": 0.75',
            'positive_rate": null',
            "detection_false_positive_rate = null",
        ),
        ("summary.json", '"messages_sent": 238', '"messages_sent": 38', "messages_sent = 38"),
        ("summary.json", '"late_updates": 0', '"late_updates": 1', "late_updates"),
        ("summary.json", '"tampered_rounds": 0', '"tampered_rounds": 1', "tampered_rounds"),
        ("summary.json", '"simulated_seconds": 0', '"simulated_seconds": 1', "simulated_seconds"),
        ("summary.json", '"mean": 0', '"mean": 1', "round_seconds says mean"),
        ("summary.json", '"bytes_sent": 3', '"bytes_sent": 1', "bytes_sent"),
        (
            "events.jsonl",
            '"rejected":[0,1,3,4]',
            '"rejected":[4]',
            "events.jsonl round 1 says rejected = [4]",
        ),
        ("events.jsonl", '"kind":"krum"', '"kind":"demac"', "events.jsonl round 1 says defenses"),
        ("events.jsonl", '"committee":[3', '"committee":[2', "committee"),
        ("membership.csv", "confidence", "shadow", "membership.csv"),
    ],
)
def test_edited_run_file_is_named(run_directory, filename, old, new, expected_message):
    replace_text(run_directory / filename, old, new)
    assert_not_verified(run_directory, expected_message)


def test_edited_defense_active_rounds_is_named():
    result = swarm.run(
        {"rounds": 3, "network": {"nodes": 5}, "defenses": [{"kind": "krum", "from_round": 2}]}, workers=1
    )
    assert invoke_cli("verify", result.folder).exit_code == 0
    replace_text(result.folder / "summary.json", '"defense_active_rounds": 2', '"defense_active_rounds": 3')
    assert_not_verified(result.folder, "defense_active_rounds = 3, and rounds.csv says 2")


@pytest.mark.parametrize(
    ("filename", "columns"),
    [
        ("rounds.csv", "round aggregator attempts accepted rejected refused late absent censored skipped"),
        ("rounds.csv", "committed_at_seconds round_seconds accuracy auc tampered waited_for"),
        ("updates.csv", "round node verdict samples score"),
        ("nodes.csv", "node samples participation called accepted rejected validated aggregated sent_bytes"),
    ],
)
def test_edited_table_cell_is_named(run_directory, filename, columns):
    for column in columns.split():
        shutil.copy(STORED_DIRECTORY / "format-1-learning" / filename, run_directory)
        edit_cell(run_directory / filename, column, "17")
        assert_not_verified(run_directory, filename)


@pytest.mark.parametrize(
    "filename", sorted(path.name for path in (STORED_DIRECTORY / "format-1-learning").iterdir())
)
def test_missing_or_malformed_run_file_is_refused_without_a_traceback(run_directory, filename):
    for content in (b"", b"\xff\x00", *[b"[]\n[]\n"] * (filename != "roc.csv")):
        (run_directory / filename).write_bytes(content)
        assert_not_verified(run_directory, "block 0" if filename == "ledger.jsonl" else filename)
    (run_directory / filename).unlink()
    assert_not_verified(run_directory, filename)


@pytest.mark.parametrize("filename", ["rounds.csv", "updates.csv", "nodes.csv", "events.jsonl"])
def test_truncated_or_extended_file_is_refused(run_directory, filename):
    lines = (run_directory / filename).read_text().splitlines(keepends=True)
    for edited_lines in (lines[:-1], lines + lines[-1:]):
        (run_directory / filename).write_text("".join(edited_lines))
        assert_not_verified(run_directory, filename)


def test_run_without_a_ledger_is_not_classified_as_a_sweep(run_directory):
    shutil.copytree(STORED_DIRECTORY / "format-1", run_directory / "point-x")
    (run_directory / "ledger.jsonl").unlink()
    assert_not_verified(run_directory, "ledger.jsonl is missing")
    shutil.copytree(STORED_DIRECTORY / "format-1", run_directory.parent / "other" / "point-0001")
    assert invoke_cli("verify", run_directory.parent / "other").exit_code == 2


def test_sweep_verifies_with_windows_line_endings_and_byte_order_marks(sweep_directory):
    for path in sweep_directory.rglob("[!.]*.*"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert invoke_cli("verify", sweep_directory).exit_code == 0


def test_output_says_what_was_not_checked_and_names_tampered_rounds(tmp_path, run_directory):
    output = invoke_cli("verify", run_directory).stdout
    assert "Not checked, as no ledger holds them: accuracies" in output and "tamper" not in output
    assert (
        "Not checked: that the ledger is complete"
        in invoke_cli("verify", run_directory / "ledger.jsonl").stdout
    )
    protocol = '[protocol]\nelection = "round_robin"\nverify = "signatures"\n'
    path = write_file(
        tmp_path / "s.toml", TIMING_SCENARIO + protocol + '[[attacks]]\nkind = "tamper"\nnodes = [1]'
    )
    swarm.sweep(path, out=tmp_path / "out", workers=1)
    outcome = invoke_cli("verify", tmp_path / "out")
    assert outcome.exit_code == 0
    assert "WARNING: tampered models were committed in 1 of 3 rounds: 2." in outcome.stdout
    assert "WARNING: tampered models were committed in point-0001." in outcome.stdout


def test_deleted_point_is_named(sweep_directory):
    shutil.rmtree(sweep_directory / "point-0002")
    assert_not_verified(sweep_directory, "point-0002 is missing")


def test_point_deleted_from_the_record_too_is_detected(sweep_directory):
    shutil.rmtree(sweep_directory / "point-0004")
    record = json.loads((sweep_directory / "sweep.json").read_text())
    write_file(sweep_directory / "sweep.json", json.dumps(record | {"points": record["points"][:-1]}))
    assert_not_verified(sweep_directory, "NOT verified")


@pytest.mark.parametrize("other_point", ["point-0002", "point-0003"], ids=["another seed", "the same ledger"])
def test_swapped_points_are_named(sweep_directory, other_point):
    for source, target in (("point-0001", "swap"), (other_point, "point-0001"), ("swap", other_point)):
        (sweep_directory / source).rename(sweep_directory / target)
    assert_not_verified(sweep_directory, "point-0001/summary.json says")


@pytest.mark.parametrize(
    ("filename", "old", "new", "expected_message"),
    [
        ("point-0003/scenario.toml", "80ms", "10ms", "scenario"),
        ("point-0003/summary.json", '"messages_sent": ', '"messages_sent": 1', "messages_sent"),
        ("sweep.json", '"case": "fast"', '"case": "=slow"', "scenario"),
        ("sweep.json", '"mean": 20.2', '"mean": 10.2', "means 1, simulated_seconds"),
        ("sweep.json", '"folder": "point-0001"', '"folder": "../point-0001"', "folder"),
        ("results.csv", ",20.24", ",10.24", "results.csv row 1 says simulated_seconds"),
        ("results.csv", ",simulated_seconds,", ",other,", "results.csv"),
        ("means.csv", ",20.24", ",10.24", "means.csv row 1 says simulated_seconds_mean"),
    ],
)
def test_edited_sweep_file_is_named(sweep_directory, filename, old, new, expected_message):
    replace_text(sweep_directory / filename, old, new)
    assert_not_verified(sweep_directory, expected_message)


def test_sweep_without_its_record_is_incomplete(tmp_path):
    shutil.copytree(
        STORED_DIRECTORY / "format-1-sweep", tmp_path / "sweep", ignore=shutil.ignore_patterns("sweep.json")
    )
    assert_not_verified(tmp_path / "sweep", "the sweep is incomplete")


@pytest.mark.parametrize("seed", range(8))
def test_unedited_run_with_random_faults_and_attacks_verifies(seed):
    result = swarm.run(generate_scenario(seed))
    assert len(verify_run(result.folder).ledger) == result.summary["rounds_committed"]


@settings(max_examples=50)
@given(st.lists(st.text("'=+-@ \t\r\n\",5Né", min_size=1, max_size=4), min_size=1, max_size=4))
def test_text_survives_a_round_trip_through_a_table(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = TableWriter(file, ["index", "-name"])
        for index, text in enumerate(texts):
            writer.write_row({"index": index, "-name": text})
    assert list(read_table(path, ["-name"])["-name"]) == texts
