import json
from itertools import product
from xml.etree import ElementTree

import pytest

LATENCIES, NODE_COUNTS = ["5ms", "50ms", "200ms"], [10, 20]


def write_sweep(sweep_directory, cases, **overrides):
    """The three decimals of each accuracy encode the indices of its case, latency and node count."""
    points, means = [], []
    for indexed_values in product(*map(enumerate, (cases, LATENCIES, NODE_COUNTS))):
        indices, (case, latency, node_count) = zip(*indexed_values, strict=True)
        swept = {"network.latency": latency, "network.nodes": node_count}
        mean = round(0.5 + indices[0] / 10 + indices[1] / 100 + indices[2] / 1000, 3)
        statuses = {(0, 1, 0): ["finished", "stalled"], (0, 2, 1): ["skipped"] * 2}.get(
            indices, ["finished"] * 2
        )
        for seed, status in enumerate(statuses):
            has_run = status != "skipped"
            points.append({
                "folder": f"point-{len(points) + 1:04}" if has_run else None, "case": case,
                "swept": swept | {"seed": seed}, "status": status, "reason": None if has_run else cases[-1],
                "summary": {"accuracy": mean} if has_run else {},
            })  # fmt: skip
        finished_count = statuses.count("finished")
        low, high = (mean - 0.02, mean + 0.02) if finished_count > 1 else (None, None)
        fields = {
            "accuracy": {"mean": mean, "low": low, "high": high, "count": finished_count},
            "late_updates": {"mean": node_count, "low": None, "high": None, "count": finished_count},
        }
        means.append(
            {"case": case, "swept": swept, "runs": finished_count, "fields": fields if finished_count else {}}
        )
    keys = ["network.latency", "network.nodes", "seed"]
    sweep = {"format": 1, "name": "study", "description": "", "keys": keys, "cases": cases, "failures": []}
    (sweep_directory / "sweep.json").write_text(
        json.dumps(sweep | {"points": points, "means": means} | overrides)
    )
    return sweep_directory


@pytest.fixture(scope="module")
def report(open_report, tmp_path_factory):
    return open_report(write_sweep(tmp_path_factory.mktemp("sweep"), ["plain", "krum"], failures=["too low"]))


def test_headline_states_extremes_and_unfinished_points(report):
    assert report.get_text("#headline") == (
        "Accuracy ranges from 50.0% (case plain, network.latency = 5ms, network.nodes = 10; mean of 2 seeds) "
        "to 62.1% (case krum, network.latency = 200ms, network.nodes = 20; mean of 2 seeds). "
        "21 of 24 points finished, 1 stalled, 2 skipped; 1 expectation failed."
    )
    assert "too low" in report.get_text("#failures")


def test_comparison_fixes_other_keys_without_averaging(report):
    trace_10_nodes, trace_20_nodes = report.get_traces("lines").values()
    assert (trace_10_nodes["y"], trace_20_nodes["y"]) == ([0.5, 0.51, 0.52], [0.501, 0.511, None])
    assert trace_10_nodes["error_y"]["array"] == [pytest.approx(0.02), None, pytest.approx(0.02)]
    assert trace_10_nodes["marker"]["symbol"] == ["circle", "circle-open", "circle"]
    assert all(
        text in report.export_svg("heat-map") for text in ("Held at case = plain", "51.0%*", "skipped")
    )

    report.page.get_by_label("Hold case at").select_option("krum")
    assert report.get_traces("heat-map")[None]["z"] == [[0.6, 0.61, 0.62], [0.601, 0.611, 0.621]]
    report.page.get_by_label("For each").select_option("case")
    report.page.get_by_label("Hold network.nodes at").select_option("20")
    assert report.get_traces("lines")["plain"]["y"] == [0.501, 0.511, None]
    report.page.get_by_label("Field").select_option("late_updates")
    assert report.get_traces("lines")["krum"]["y"] == [20, 20, 20]


def test_point_table_links_to_run_reports(report):
    assert report.page.get_attribute("#point-table a", "href") == "./point-0001/report.html"
    report.page.get_by_placeholder("Filter").fill("skipped")
    assert [(row["report"], row["accuracy"]) for row in report.get_table_rows("point-table")] == [
        ("", "")
    ] * 2


def test_user_text_with_markup_renders_as_text(open_report, tmp_path, injection_text):
    cases = ["<b>B</b>", injection_text]
    report = open_report(
        write_sweep(
            tmp_path, cases, name=injection_text, description=injection_text, failures=[injection_text]
        )
    )
    assert all(
        injection_text in report.get_text(selector)
        for selector in ("h1", "#headline", "#failures", "#point-table")
    )
    assert "Held at case = <b>B</b>" in report.get_text("#lines")
    report.page.get_by_label("For each").select_option("case")
    assert injection_text in report.get_hover_text("lines", trace_index=1)
    for figure_id in ("lines", "heat-map"):
        assert "<b>B</b>" in "".join(ElementTree.fromstring(report.export_svg(figure_id)).itertext())
    assert report.page.locator("img, b, svg a").count() == 0


def test_sweep_without_finished_points_lists_them(open_report, tmp_path):
    point = {
        "folder": None,
        "case": None,
        "swept": {"seed": 1},
        "status": "error",
        "reason": "why",
        "summary": {},
    }
    report = open_report(write_sweep(tmp_path, [], keys=["seed"], points=[point]))
    assert report.get_text("#headline") == "0 of 1 point finished, 1 ended in an error."
    assert report.get_table_rows("point-table") == [{"seed": "1", "status": "error", "reason": "why"}]


def test_sweep_of_only_seeds_has_one_mean(open_report, tmp_path):
    point = {"folder": "p", "case": None, "status": "finished", "reason": None, "summary": {}}
    fields = {"accuracy": {"mean": 0.75, "low": 0.5, "high": 1.0, "count": 2}}
    points = [point | {"swept": {"seed": seed}} for seed in (1, 2)]
    means = [{"case": None, "swept": {}, "runs": 2, "fields": fields}]
    report = open_report(write_sweep(tmp_path, [], keys=["seed"], points=points, means=means))
    assert report.get_text("#headline").startswith("Accuracy is 75.0% (mean of 2 seeds).")
    assert report.get_figure_ids() == ["lines"]
