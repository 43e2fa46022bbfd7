import json
from itertools import combinations, product
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from swarm.experiments import console


def write_sweep(sweep_directory, settings):
    """Each of `settings` is a case, the swept values, and one run's summary or None if it was skipped."""
    points, means = [], []
    for case, swept, summary in settings:
        status, reason = ("finished", None) if summary else ("skipped", "needs 11 updates")
        setting, summary = {"case": case, "swept": swept}, summary or {}
        points.append(setting | {"folder": None, "status": status, "reason": reason, "summary": summary})
        fields = {
            name: {"mean": mean, "low": None, "high": None, "count": 1} for name, mean in summary.items()
        }
        means.append(setting | {"runs": int(bool(summary)), "fields": fields})
    cases = list(dict.fromkeys(point["case"] for point in points))
    sweep = {"format": 1, "name": "study", "description": "", "keys": list(swept), "cases": cases}
    (sweep_directory / "sweep.json").write_text(
        json.dumps(sweep | {"points": points, "means": means, "failures": []})
    )
    return sweep_directory


def write_privacy_sweep(sweep_directory, attack_name="shadow", defended_case="dropout"):
    leakage = f"membership.{attack_name}.leakage"
    return write_sweep(sweep_directory, [
        ("plain", {}, {"accuracy": 0.6, leakage: 0.25}),
        (defended_case, {}, {"accuracy": 0.55, leakage: 0.1}),
        ("noise", {}, {"accuracy": 0.3, leakage: -0.01, "epsilon": 2.5}),
    ])  # fmt: skip


def get_scatter_points(report):
    return {
        name: list(zip(trace["x"], trace["y"], strict=True))
        for name, trace in report.get_traces("scatter").items()
    }


def test_privacy_sweep_defaults_to_accuracy_against_leakage(open_report, tmp_path):
    report = open_report(write_privacy_sweep(tmp_path, attack_name="bytes"))  # a name that is also a unit
    assert report.get_text("#headline").startswith(
        "Leakage to the attack “bytes” ranges from -1.0 points (case noise; one run) to +25.0 points"
    )
    assert report.get_visible_figure_ids()[0] == "scatter"
    assert get_scatter_points(report) == {
        "plain": [(0.25, 0.6)],
        "dropout": [(0.1, 0.55)],
        "noise": [(-0.01, 0.3)],
    }
    assert report.page.locator("#scatter .textpoint").all_text_contents() == ["plain", "dropout", "noise"]
    assert report.get_table_rows("point-table")[0]["leakage: bytes"] == "+25.0 points"
    report.page.get_by_label("Across").select_option("epsilon")
    assert get_scatter_points(report) == {"noise": [(2.5, 0.3)]}


def test_protocol_sweep_defaults_to_each_leakage_against_traffic(open_report, tmp_path):
    settings = []
    for validator_count, (factor, verify) in product((1, 4), enumerate(("signatures", "recompute"), 1)):
        swept = {"protocol.validators": validator_count, "protocol.verify": verify}
        sent_bytes = 1000 * validator_count * factor
        leakages = {"membership.peer.leakage": 0.01, "membership.validator.leakage": sent_bytes / 100_000}
        settings += [
            ("tampering", swept, {"bytes_sent": 7, "tampered_rounds": 2 - factor}),
            ("leakage", swept, {"bytes_sent": sent_bytes, "accuracy": 0.5} | leakages),
        ]
    report = open_report(write_sweep(tmp_path, settings))
    assert get_scatter_points(report) == {
        "peer": [(1000, 0.01), (2000, 0.01), (4000, 0.01), (8000, 0.01)],
        "validator": [(1000, 0.01), (2000, 0.02), (4000, 0.04), (8000, 0.08)],
    }
    assert report.get_traces("scatter")["validator"]["text"][-1] == "validators 4, recompute"
    assert report.get_traces("lines")["recompute"]["y"] == [0.02, 0.08]  # in the case that measured it
    assert report.get_table_rows("point-table")[0]["tampered rounds"] == "1"
    report.page.get_by_label("Up").select_option("tampered_rounds")
    report.page.get_by_label("Color by").select_option("protocol.verify")
    assert get_scatter_points(report) == {"signatures": [(7, 1), (7, 1)], "recompute": [(7, 0), (7, 0)]}
    report.page.get_by_label("Across").select_option("accuracy")
    assert "No setting measured both" in report.get_text("#trade-off")


def test_scatter_names_with_markup_render_as_text(open_report, tmp_path, injection_text):
    report = open_report(write_privacy_sweep(tmp_path, attack_name=injection_text, defended_case="<b>B</b>"))
    assert all(
        injection_text in text for text in (report.get_text("#headline"), report.get_hover_text("scatter"))
    )
    svg_text = "".join(ElementTree.fromstring(report.export_svg("scatter")).itertext())
    assert injection_text in svg_text
    assert svg_text.count("<b>B</b>") == 3  # the axis, the legend and the marker label
    assert report.page.locator("img, b, svg a").count() == 0


def test_console_prints_leakage_and_epsilon_columns(tmp_path, capsys):
    record = json.loads((write_privacy_sweep(tmp_path) / "sweep.json").read_text())
    console.print_sweep_result(SimpleNamespace(record=record, folder=tmp_path, failures=[]), expect=True)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == ["case", "runs", "accuracy", "epsilon", "shadow.leakage"]
    assert lines[3] == ["noise", "1", "0.3", "2.5", "-0.01"]


def test_categorical_sweep_defaults_to_heat_map_without_overlapping_labels(open_report, tmp_path):
    def create_summary(attack, defense):
        success = {"attack_success": attack / 10 + defense / 1000} if attack < 8 else {}
        return None if (attack, defense) == (2, 5) else {"accuracy": 0.9 - attack / 100} | success

    settings = [
        (
            f"a_long_attack_{attack}",
            {"defenses": f"rule_{defense}(assumed_attackers=2)"},
            create_summary(attack, defense),
        )
        for attack, defense in product(range(19), range(21))
    ]
    report = open_report(write_sweep(tmp_path, settings))
    assert report.get_visible_figure_ids() == ["heat-map", "accuracy-map", "lines", "scatter"]
    assert "assumed_attackers" not in report.get_text("#headline")
    assert report.page.locator("#heat-map .ytick").all_text_contents() == [f"rule_{n}" for n in range(21)]
    assert report.page.locator("#heat-map .xtick").count() == 19
    success, accuracy = report.get_traces("heat-map"), report.get_traces("accuracy-map")
    assert (success[None]["z"][20][7], accuracy[None]["z"][20][18]) == pytest.approx((0.72, 0.72))
    assert (success["values"]["text"][-1], len(success["not measured"]["x"])) == ("72.0", 11 * 21)
    for traces in (success, accuracy):
        assert (traces["skipped"]["x"], traces["skipped"]["y"]) == ([2], [5])
        assert all(text in traces[None]["text"][5][2] for text in ("assumed_attackers=2", "needs 11 updates"))
    boxes = report.page.eval_on_selector_all(
        "#accuracy-map :is(.textpoint, .ytick) text",
        "labels => labels.map(label => label.getBoundingClientRect())",
    )
    assert len(boxes) == 19 * 21 - 1 + 21
    assert not any(
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
        for a, b in combinations(boxes, 2)
    )
    report.page.get_by_label("Field").select_option("accuracy")
    assert report.get_visible_figure_ids() == ["heat-map", "lines", "scatter"]
