import csv
import json
import shutil
from xml.etree import ElementTree

import pytest

import swarm
from swarm.experiments import console
from swarm.scenario import ScenarioFile

SIGNIFICANT_METRICS = {
    "accuracy": 0.74, "accuracy_low": 0.7, "accuracy_high": 0.79, "control_accuracy": 0.6,
    "control_accuracy_low": 0.55, "control_accuracy_high": 0.62, "leakage": 0.14, "leakage_low": 0.1,
    "leakage_high": 0.185, "chance": 0.5, "label_only_accuracy": 0.58, "precision": 0.66,
    "precision_low": 0.6, "precision_high": 0.7, "recall": 0.9, "recall_low": 0.8, "recall_high": 0.95,
    "auc": 0.83, "auc_low": 0.8, "auc_high": 0.86, "tpr_at_1pct_fpr": 0.04, "tpr_at_1pct_fpr_low": 0.02,
    "tpr_at_1pct_fpr_high": 0.07, "tpr_at_0_1pct_fpr": None,
}  # fmt: skip
INSIGNIFICANT_METRICS = {
    "accuracy": 0.9,
    "control_accuracy": 0.7,
    "leakage": 0.2,
    "leakage_low": -0.01,
    "leakage_high": 0.4,
}


@pytest.fixture(scope="module")
def report(open_report, privacy_result):
    return open_report(privacy_result.folder)


def copy_with_metrics(privacy_result, tmp_path, **overrides_by_attack):
    """Copy the run, and replace the metrics of the attacks in `overrides_by_attack`."""
    run_directory = shutil.copytree(privacy_result.folder, tmp_path / "run")
    metrics_by_attack = {
        name: metrics | overrides_by_attack.get(name, {})
        for name, metrics in privacy_result.summary["membership"].items()
    }
    (run_directory / "summary.json").write_text(
        json.dumps(privacy_result.summary | {"membership": metrics_by_attack})
    )
    return run_directory


def create_null_metrics(privacy_result):
    return {name: dict.fromkeys(metrics) for name, metrics in privacy_result.summary["membership"].items()}


def test_membership_table_shows_control_and_interval_of_each_metric(open_report, privacy_result, tmp_path):
    report = open_report(
        copy_with_metrics(privacy_result, tmp_path, granted=SIGNIFICANT_METRICS, source=INSIGNIFICANT_METRICS)
    )
    assert report.get_text("#headline").endswith(
        "The strongest of 3 membership attacks, “granted”, was granted reference samples and scored 74.0% "
        "against 60.0% for its control: a leakage of +14.0 points (95%: +10.0 to +18.5)."
    )
    assert report.page.get_by_label("Attack", exact=True).input_value() == "granted"
    row = report.get_table_rows("membership-table")[1]
    del row["control's AUC"]
    assert row == {
        "name": "granted", "accuracy": "74.0% 70.0 to 79.0%", "control": "60.0% 55.0 to 62.0%",
        "leakage (points)": "+14.0 +10.0 to +18.5", "chance": "50.0%", "label alone": "58.0%",
        "precision": "66.0% 60.0 to 70.0%", "recall": "90.0% 80.0 to 95.0%", "AUC": "0.830 0.800 to 0.860",
        "TPR at 1% FPR": "4.0% 2.0 to 7.0%", "TPR at 0.1% FPR": "too few",
    }  # fmt: skip
    traces = report.get_traces("membership-accuracy")
    plotted_values = {name: trace["x"][1] for name, trace in traces.items()}
    assert plotted_values == {"attack": 0.74, "control": 0.6, "chance": 0.5, "label alone": 0.58}
    error_bars = traces["attack"]["error_x"]
    assert (error_bars["arrayminus"][1], error_bars["array"][1]) == pytest.approx((0.04, 0.05))
    assert "Only the gap to the control is leakage." in report.get_text("#membership")


def test_headline_interval_containing_zero_reports_no_clear_leakage(open_report, privacy_result, tmp_path):
    run_directory = copy_with_metrics(
        privacy_result,
        tmp_path,
        confidence=INSIGNIFICANT_METRICS,
        granted=INSIGNIFICANT_METRICS,
        source=INSIGNIFICANT_METRICS,
    )
    headline = open_report(run_directory).get_text("#headline")
    assert headline.endswith("no clear leakage, at +20.0 points (95%: -1.0 to +40.0).")


def test_membership_section_non_finite_model_reports_unmeasured_attacks(
    open_report, privacy_result, tmp_path
):
    run_directory = copy_with_metrics(privacy_result, tmp_path, **create_null_metrics(privacy_result))
    for filename in ("membership.csv", "roc.csv"):
        (run_directory / filename).write_text(
            (run_directory / filename).read_text().splitlines(keepends=True)[0]
        )
    report = open_report(run_directory)
    assert report.get_text("#headline").endswith("Leakage could not be measured.")
    assert report.get_text("#membership").count("was not measured") == 3


def test_membership_section_without_commits_still_shows_attack(open_report, tmp_path):
    scenario = {
        "rounds": 2,
        "data": {"dataset": "digits", "samples_per_node": 50},
        "model": {"kind": "mlp"},
        "network": {"nodes": 4},
        "privacy": {"kind": "noisy_update", "noise": 0.0},
        "trace": {"node": 0, "samples": 5, "rounds": [2]},
        "faults": [{"kind": "crash", "nodes": [0, 2, 3], "round": 1}],
        "attacks": [{"kind": "membership", "method": "loss", "nodes": [1], "victims": [0]}],
    }
    report = open_report(swarm.run(scenario, out=tmp_path / "run", workers=1).folder)
    assert all(
        text in report.get_text("#headline") for text in ("0 of 2 rounds", "The membership attack “loss”")
    )
    assert report.get_text("#grants").startswith("Nothing was granted.")
    assert "roc" in report.get_figure_ids() and "entropy-trace" not in report.get_figure_ids()


def test_membership_grants_and_questions_match_scenario(report):
    assert report.page.locator("#grants li").all_text_contents() == [
        "“granted”: 20 training samples of each victim, and 20 that nobody trained on."
    ]
    for name, phrases in {
        "confidence": ["Did the victim train on this sample?", "GrantedNothing.", "The last global model"],
        "granted": ["Which victim, if any,", "Granted20 training samples", "node 1 against nodes 0, 2"],
        "source": ["Which victim trained on", "update that reached it as validator, up to round 5"],
    }.items():
        report.page.get_by_label("Attack", exact=True).select_option(name)
        assert [phrase for phrase in phrases if phrase not in report.get_text("#attack-properties")] == []


def test_roc_figure_matches_file_on_log_axes(report, privacy_result):
    with (privacy_result.folder / "roc.csv").open() as file:
        rows = list(csv.DictReader(file))
    for name in ("source", "confidence"):
        report.page.get_by_label("Attack", exact=True).select_option(name)
        attack_rows, traces = [row for row in rows if row["name"] == name], report.get_traces("roc")
        assert traces["attack"]["x"] == [float(row["false_positive_rate"]) for row in attack_rows]
        for trace_name, column in (
            ("attack", "true_positive_rate"),
            ("control", "control_true_positive_rate"),
        ):
            assert traces[trace_name]["y"] == [float(row[column] or 0) or None for row in attack_rows]
        assert traces["chance"]["x"] == traces["chance"]["y"]
    axis_types_script = "plot => [plot.layout.xaxis.type, plot.layout.yaxis.type]"
    assert report.page.eval_on_selector("#roc", axis_types_script) == ["log", "log"]
    assert [(row["victims"], row["accuracy"]) for row in report.get_table_rows("trial-table")] == [
        (f"node {trial.victims}", f"{trial.accuracy:.1%}")
        for trial in privacy_result.membership.query("name == 'confidence'").itertuples()
    ]


def test_entropy_trace_shades_rounds_with_traced_samples(report, privacy_result):
    traces = report.get_traces("entropy-trace")
    assert traces["traced samples"]["y"] == pytest.approx(list(privacy_result.rounds.trace_entropy))
    assert traces["control"]["y"] == pytest.approx(list(privacy_result.rounds.trace_control_entropy))
    shape_ranges_script = "plot => plot.layout.shapes.map(shape => [shape.x0, shape.x1])"
    assert report.page.eval_on_selector("#entropy-trace", shape_ranges_script) == [[1.5, 3.5], [4.5, 5.5]]
    assert traces["annotations"]["hovertext"][0] == "in the data of node 0, rounds 2 to 3"


def test_divergence_is_positive_from_first_poisoned_round(report, privacy_result):
    curve = report.get_traces("divergence")["divergence"]["y"]
    assert curve == pytest.approx(list(privacy_result.rounds.divergence))
    assert [distance > 0 for distance in curve] == [False, False, True, True, True]


def test_epsilon_figure_omits_only_poisoner(report, privacy_result):
    assert report.get_traces("epsilon")["epsilon"]["y"] == pytest.approx(
        [*privacy_result.nodes.epsilon[:3], None]
    )
    assert all(text in report.get_text("#privacy") for text in ("δ = 1e-05", "no bound for node 3"))


def test_key_metrics_include_defense_cost(open_report, privacy_result, tmp_path):
    run_directory = shutil.copytree(privacy_result.folder, tmp_path / "run")
    summary_overrides = {"detection_false_positive_rate": 0.125, "defense_wall_seconds": 0.25, "epsilon": 3.5}
    (run_directory / "summary.json").write_text(
        json.dumps(privacy_result.summary | summary_overrides | {"divergence": 1.5})
    )
    assert set(open_report(run_directory).page.locator("#key-metrics div").all_text_contents()) >= {
        "honest updates rejected12.5%", "real time to defend a round0.25 s", "largest ε3.5",
        "divergence from the twin1.5",
    }  # fmt: skip


def test_attack_names_with_markup_render_as_text(open_report, privacy_result, tmp_path, injection_text):
    run_directory = copy_with_metrics(privacy_result, tmp_path, granted=SIGNIFICANT_METRICS)
    for filename in ("summary.json", "scenario.toml"):
        text = (run_directory / filename).read_text().replace('"granted"', json.dumps(injection_text))
        (run_directory / filename).write_text(text.replace('"source"', '"<b>B</b>"'))
    for filename in ("membership.csv", "roc.csv"):
        text = (run_directory / filename).read_text().replace("\ngranted,", f"\n'{injection_text},")
        (run_directory / filename).write_text(text.replace("\nsource,", "\n<b>B</b>,"))
    report = open_report(run_directory)
    assert all(
        injection_text in report.get_text(selector)
        for selector in ("#headline", "#grants", "#membership-table")
    )
    report.page.get_by_label("Attack", exact=True).select_option("<b>B</b>")
    for figure_id in ("membership-accuracy", "roc"):
        assert "<b>B</b>" in "".join(ElementTree.fromstring(report.export_svg(figure_id)).itertext())
    assert report.page.locator("img, a, b").count() == 0


def test_console_prints_one_line_per_attack(privacy_result, capsys, monkeypatch):
    metrics_by_attack = create_null_metrics(privacy_result) | {"granted": SIGNIFICANT_METRICS}
    summary_overrides = {"membership": metrics_by_attack, "epsilon": 3.5, "divergence": 0.0}
    monkeypatch.setattr(privacy_result, "summary", privacy_result.summary | summary_overrides)
    scenario = ScenarioFile.from_source(privacy_result.folder / "scenario.toml").resolve_single_scenario()
    console.print_run_result(privacy_result, scenario, privacy_result.ledger)
    assert {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()} >= {
        "epsilon 3.5",
        "divergence 0",
        "membership.granted accuracy 0.74, chance 0.5, control 0.6, AUC 0.83",
        "membership.source not measured: a model's answers were not finite",
    }
