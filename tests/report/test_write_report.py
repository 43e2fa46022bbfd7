import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from swarm import ScenarioError
from swarm.experiments.report import write_report
from swarm.experiments.report.run.headline import format_headline

LINE_ORIENTED_FILENAMES = ["rounds.csv", "nodes.csv", "updates.csv", "events.jsonl", "ledger.jsonl"]


@pytest.fixture
def run_directory(demo_result, tmp_path):
    return shutil.copytree(demo_result.folder, tmp_path / "run")


def test_write_report_unrelated_directory_raises(tmp_path):
    with pytest.raises(ScenarioError, match="expected the output directory of a run or a sweep"):
        write_report(tmp_path)


@pytest.mark.parametrize(
    "filename", [*LINE_ORIENTED_FILENAMES, "summary.json", "scenario.toml", "network.json", "sweep.json"]
)
@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]\n[]\n", b'{"format": 1}'])
def test_write_report_corrupt_file_names_it_and_keeps_old_report(run_directory, filename, content):
    (run_directory / "report.html").write_text("old")
    (run_directory / filename).write_bytes(content)
    with pytest.raises(ScenarioError) as error_info:
        write_report(run_directory)
    assert error_info.value.source == str(run_directory / filename)
    assert (run_directory / "report.html").read_text() == "old"


@pytest.mark.parametrize("filename", LINE_ORIENTED_FILENAMES)
def test_write_report_truncated_file_raises(run_directory, filename):
    path = run_directory / filename
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(ScenarioError, match=f"{filename}: is damaged"):
        write_report(run_directory)


@pytest.mark.parametrize("filename", ["membership.csv", "roc.csv"])
@pytest.mark.parametrize("corruption", ["missing", "empty", "truncated"])
def test_write_report_corrupt_membership_file_names_it(privacy_result, tmp_path, filename, corruption):
    path = shutil.copytree(privacy_result.folder, tmp_path / "run") / filename
    lines = path.read_text().splitlines(keepends=True)
    path.unlink()
    if corruption != "missing":
        path.write_text("".join(lines[:-1]) if corruption == "truncated" else "")
    with pytest.raises(ScenarioError) as error_info:
        write_report(path.parent)
    assert error_info.value.source == str(path)


def test_report_of_stored_format_1_run_opens(open_report, tmp_path):
    report = open_report(shutil.copytree(Path(__file__).parents[1] / "stored/format-1", tmp_path / "run"))
    assert "finished 3 rounds" in report.get_text("#headline")
    assert report.page.locator("#membership, #privacy, #divergence").count() == 0


def test_write_report_failed_write_leaves_no_temporary_file(run_directory):
    (run_directory / "report.html").unlink(missing_ok=True)
    (run_directory / "report.html").mkdir()
    original_paths = set(run_directory.iterdir())
    with pytest.raises(ScenarioError, match="cannot be written"):
        write_report(run_directory)
    assert set(run_directory.iterdir()) == original_paths


def test_write_report_imports_no_scenario_loader_or_heavy_library(run_directory):
    script = (
        "import sys, pathlib; from swarm.experiments.report import write_report;"
        "write_report(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    )
    module_names = subprocess.check_output([sys.executable, "-c", script, run_directory], text=True).split()
    assert not {"torch", "pandas", "numpy", "plotly", "swarm.ledger"} & set(module_names)
    assert {name for name in module_names if name.startswith("swarm.scenario.")} == {
        "swarm.scenario.metric_specs"
    }
    assert "default-src 'none'" in (run_directory / "report.html").read_text(encoding="utf-8")


def test_key_metrics_include_auc_if_summary_has_it(run_directory, demo_result):
    (run_directory / "summary.json").write_text(json.dumps(demo_result.summary | {"auc": 0.98765}))
    assert "<dt>AUC</dt><dd>0.9877</dd>" in write_report(run_directory).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("recall", "verdicts", "expected_sentence"),
    [
        (None, ["accepted", "accepted"], "2 poisoned updates reached aggregation unfiltered."),
        (None, ["refused", "refused"], "2 poisoned updates were refused."),
        (
            0.0,
            ["accepted", "late"],
            "0 of 1 poisoned update and 0 of 1 honest update; 1 poisoned update was late.",
        ),
    ],
)
def test_headline_counts_rejections_only_for_judged_updates(demo_result, recall, verdicts, expected_sentence):
    updates = [{"poisoned": [True, True, False], "verdict": [*verdicts, "accepted"]}]
    assert format_headline(demo_result.summary | {"detection_recall": recall}, 30, updates).endswith(
        expected_sentence
    )
