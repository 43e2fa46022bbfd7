import csv
import json
import shutil
from xml.etree import ElementTree

import pytest

SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def report(open_report, demo_result):
    return open_report(demo_result.folder)


def get_commit_events(result):
    return [event for event in result.events if event["event"] == "commit"]


def test_headline_states_summary_and_verdicts(report, demo_result):
    honest_updates = demo_result.updates[~demo_result.updates.poisoned]
    headline = report.get_text("#headline")
    assert f"finished 30 rounds in {demo_result.summary['simulated_seconds']:.4g} s" in headline
    assert f"{demo_result.summary['accuracy']:.1%} accuracy" in headline
    assert f"{demo_result.summary['attack_success']:.1%} attack success" in headline
    assert f"({demo_result.summary['attack_free_success']:.1%} without the attack)" in headline
    false_positive_count = sum(honest_updates.verdict == "rejected")
    assert (
        f"rejected 1 of 1 poisoned update and {false_positive_count} of {len(honest_updates)} honest updates"
        in headline
    )


def test_header_shows_active_rounds_and_attack_free_peak(report, demo_result):
    first_active_round = demo_result.rounds["round"][demo_result.rounds.defense_active].min()
    assert report.get_text("#defense-steps").startswith(f"demac acted in rounds {first_active_round}")
    peak = demo_result.rounds.attack_free_success[24:].max()
    assert f"peak attack-free success{peak:.1%}" in report.get_text("#key-metrics")
    assert report.page.locator("#notes").count() == 0


def test_notes_with_markup_render_as_text(open_report, demo_result, tmp_path, injection_text):
    run_directory = shutil.copytree(demo_result.folder, tmp_path / "run")
    (run_directory / "summary.json").write_text(
        json.dumps(demo_result.summary | {"notes": [injection_text, "Second."]})
    )
    notes = open_report(run_directory).page.locator("#notes li:visible")
    assert notes.all_text_contents() == [injection_text, "Second."]


def test_learning_curves_match_rounds_file(report, demo_result):
    for figure_id, x_column in (("learning-by-round", "round"), ("learning-by-time", "committed_at_seconds")):
        traces = report.get_traces(figure_id)
        assert traces["accuracy"]["x"] == list(demo_result.rounds[x_column])
        assert traces["accuracy"]["y"] == list(demo_result.rounds.accuracy)
        assert traces["attack success"]["y"] == list(demo_result.rounds.attack_success)
        assert traces["attack-free success"]["y"] == list(demo_result.rounds.attack_free_success)


def test_attack_annotation_covers_its_round(report, demo_result):
    by_round, by_time = (
        report.get_traces(f"learning-by-{axis_kind}")["annotations"] for axis_kind in ("round", "time")
    )
    assert by_round["hovertext"][0] == "attack: model_replacement by node 3, round 25"
    assert (by_round["base"][0], by_round["x"][0]) == (24.5, 1)
    assert by_time["base"][0] == demo_result.rounds.committed_at_seconds[23]


def test_phase_durations_sum_to_round_duration(report, demo_result):
    phases = [trace["y"] for name, trace in report.get_traces("time-split").items() if name != "annotations"]
    assert list(map(sum, zip(*phases, strict=True))) == pytest.approx(list(demo_result.rounds.round_seconds))


def test_verdict_map_has_one_cell_per_update(report, demo_result):
    cells = {
        (round(start + 0.45), node, name.split(" (")[0])
        for name, trace in report.get_traces("verdict-map").items()
        for start, node in zip(trace["base"], trace["y"], strict=True)
    }
    assert cells == {
        (row.round, row.node, f"{'poisoned' if row.poisoned else 'honest'}, {row.verdict}")
        for row in demo_result.updates.itertuples()
    }
    poisoned_updates = demo_result.updates[demo_result.updates.poisoned]
    assert report.get_traces("scores")["poisoned, rejected"]["y"] == pytest.approx(
        list(poisoned_updates.score), rel=1e-5
    )


def test_round_selector_redraws_topology_and_timeline(report, demo_result):
    rendered_layers = set()
    for round_number in (1, 2, 30):
        report.select_round(round_number)
        topology = report.get_traces("topology")
        assert topology["aggregator"]["hovertext"] == [
            f"{demo_result.rounds.aggregator[round_number - 1]}: aggregator"
        ]
        source, target, load = get_commit_events(demo_result)[round_number - 1]["links"][0]
        assert topology["loads"]["hovertext"][0].startswith(f"{source} → {target}: {load / 1000:.3g} kB")
        updates = demo_result.updates[demo_result.updates["round"] == round_number]
        training = report.get_traces("timeline")["training"]
        assert training["y"] == list(updates.node)
        assert training["x"] == pytest.approx(list(updates.trained_at_seconds - updates.started_at_seconds))
        rendered_layers.add(report.page.inner_html("#topology .scatterlayer"))
    assert len(rendered_layers) == 3
    report.page.get_by_label("Previous round").click()
    report.page.get_by_text("Round 29 took").wait_for()


def test_receipts_sum_to_nodes_file(report, demo_result):
    (trace,) = report.get_traces("receipts").values()
    assert [sum(filter(None, row)) for row in trace["z"]] == list(demo_result.nodes.updates_received)


def test_tables_match_nodes_and_blocks(report, demo_result):
    nodes = report.get_table_rows("node-table")
    assert [row["accuracy"] for row in nodes] == [
        f"{accuracy:.1%}" for accuracy in demo_result.nodes.accuracy
    ]
    assert [int(row["called"]) for row in nodes] == list(demo_result.nodes.called)
    first_page = report.get_table_rows("block-table")
    report.page.locator("#block-table").get_by_label("Next page").click()
    hashes = [row["block"] for row in first_page + report.get_table_rows("block-table")]
    assert hashes == [block.hash[:16] for block in demo_result.ledger]
    report.page.locator("#node-table").get_by_role("button", name="called").click()
    assert [int(row["called"]) for row in report.get_table_rows("node-table")] == sorted(
        demo_result.nodes.called
    )


def test_every_figure_exports_as_vector_svg(report):
    assert len(report.get_figure_ids()) == 11
    for figure_id in report.get_figure_ids():
        svg_root = ElementTree.fromstring(report.export_svg(figure_id))
        assert svg_root.tag == f"{SVG_NAMESPACE}svg"
        assert len(svg_root.findall(f".//{SVG_NAMESPACE}text")) > 5
        assert figure_id == "receipts" or not svg_root.findall(f".//{SVG_NAMESPACE}image")


def test_timing_only_run_annotates_fault_and_omits_learning(open_report, run_timing_scenario):
    result = run_timing_scenario(faults=[{"kind": "crash", "nodes": [2], "round": 3, "until_round": 5}])
    report = open_report(result.folder)
    assert not {"learning-by-round", "scores"} & set(report.get_figure_ids())
    assert "accuracy" not in report.get_text("header") + report.get_text("#node-table")
    annotations = report.get_traces("time-split")["annotations"]
    assert (annotations["base"][0], annotations["x"][0]) == (2.5, 2)
    for round_number, is_down in ((2, False), (3, True), (4, True), (5, False)):
        report.select_round(round_number)
        assert ("down during the round" in report.get_traces("topology")) == is_down


@pytest.mark.parametrize("committed_count", [0, 2])
def test_stalled_run_shows_status_and_reason(open_report, run_timing_scenario, committed_count):
    result = run_timing_scenario(
        faults=[{"kind": "crash", "nodes": [0, 1, 2, 3], "round": committed_count + 1}]
    )
    report = open_report(result.folder)
    assert f"stalled with {committed_count} of 6 rounds committed" in report.get_text("#headline")
    assert result.summary["stall_reason"] in report.get_text("#stall")
    assert "topology" in report.get_figure_ids()


def test_user_text_with_markup_renders_as_text(open_report, demo_result, tmp_path, injection_text):
    run_directory = shutil.copytree(demo_result.folder, tmp_path / "run")
    nodes = demo_result.nodes.assign(
        name=[f"'{injection_text}", "<b>B</b>", "bell\a", *demo_result.nodes.name[3:]]
    )
    nodes[["up", "in_sync"]] = "true"
    nodes["auc"] = [0.87654, *[None] * 19]
    nodes.to_csv(run_directory / "nodes.csv", index=False, quoting=csv.QUOTE_ALL)
    scenario = (run_directory / "scenario.toml").read_text().replace('"model_replacement"', '"<i>I</i>"')
    (run_directory / "scenario.toml").write_text(scenario.replace("A node tries", injection_text))
    events = (run_directory / "events.jsonl").read_text().replace('"gate_open"', json.dumps(injection_text))
    (run_directory / "events.jsonl").write_text(events)

    report = open_report(run_directory)
    assert report.get_table_rows("node-table")[0]["name"] == injection_text
    assert [row["auc"] for row in report.get_table_rows("node-table")[:2]] == ["0.8765", ""]
    assert injection_text in report.get_text("#description")
    assert f"{injection_text} = true" in report.get_text("#rounds")
    assert injection_text in report.get_hover_text("verdict-map")
    assert injection_text in report.get_hover_text("participation")
    assert "attack: <i>I</i>" in report.get_text("#learning-by-round")
    for figure_id in ("topology", "timeline", "verdict-map", "participation", "receipts"):
        assert "<b>B</b>" in "".join(ElementTree.fromstring(report.export_svg(figure_id)).itertext())
    assert report.page.locator("img, a, main b, main i").count() == 0


def test_large_run_keeps_every_verdict_and_states_detail_stride(
    open_report, run_timing_scenario, monkeypatch
):
    monkeypatch.setattr("swarm.experiments.report.run.tables._MAX_DETAILED_UPDATES", 2100)
    result = run_timing_scenario(
        rounds=21, network={"nodes": 200, "topology": "star"}, protocol={"validators": 1}
    )
    report = open_report(result.folder)
    cells = report.get_traces("verdict-map")["honest, accepted (4,200)"]["z"]
    assert sum(map(sum, cells)) == len(result.updates)
    report.page.evaluate(
        "() => Plotly.relayout('verdict-map', {'yaxis.range': [103.5, 100.5]}).then(() => 0)"
    )
    assert report.page.locator("#verdict-map .ytick").all_text_contents() == ["101", "102", "103"]
    report.select_round(2)
    assert report.page.is_hidden("#timeline")
    assert "one round in 2: step to round 1" in report.get_text("#rounds")
    report.select_round(3)
    assert len(report.get_traces("timeline")["training"]["x"]) == 200
