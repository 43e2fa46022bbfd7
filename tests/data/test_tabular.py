import io
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import swarm
from swarm.config.errors import ScenarioError
from swarm.config.tabular import table_file
from swarm.learning.data.dataset import CLASS_NAMES_KEY
from swarm.learning.data.tabular import read_table

SITES = ["Zürich", "Lyon", "St Mary"]
SMOKER_VALUES = ["yes", "no", "never", "no"]
ROWS = [
    f"{SITES[n % 3]},{20 + n * 7 % 50}.5,{SMOKER_VALUES[n % 4]},{'well' if n % 5 < 3 else 'sick'}"
    for n in range(60)
]
VALID_CSV = "\n".join(["site,age,smoker,outcome", *ROWS]) + "\n"
DATA_CONFIG = {"dataset": "table.csv", "label": "outcome", "site": "site"}


def save_csv(content=VALID_CSV):
    Path("table.csv").write_bytes(content.encode() if isinstance(content, str) else content)


def load_csv(content=VALID_CSV, **keys):
    save_csv(content)
    return load_table("table.csv", **keys)


def load_table(filename, **keys):
    return read_table(Path(filename), np.random.default_rng(0), **{"label": "outcome", "site": "site"} | keys)


def prepend_column(name, cells):
    return "\n".join(
        f"{cell},{line}" for cell, line in zip([name, *cells], VALID_CSV.splitlines(), strict=True)
    )


def assert_arrays_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name in actual:
        np.testing.assert_array_equal(actual[name], expected[name])


DIALECTS = {
    "bom": VALID_CSV.encode("utf-8-sig"),
    "utf-16": VALID_CSV.encode("utf-16"),
    "cp1252": VALID_CSV.encode("cp1252"),
    "crlf": VALID_CSV.replace("\n", "\r\n"),
    "cr": VALID_CSV.replace("\n", "\r"),
    "semicolons": VALID_CSV.replace(",", ";"),
    "decimal commas": VALID_CSV.replace(",", ";").replace(".", ","),
    "three decimals": VALID_CSV.replace(",", ";").replace(".5", ",500"),
    "trailing dots": VALID_CSV.replace("well", "well.", 10).replace("Lyon", "Lyon.", 4),
    "tabs": VALID_CSV.replace(",", "\t"),
    "spaces": VALID_CSV.replace(",", " , "),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in VALID_CSV.splitlines()),
    "empty rows": VALID_CSV.replace("\n", "\n\n,,,\n"),
    "trailing commas": VALID_CSV.replace("\n", ",,\n"),
    "title": "Outcome,,,\nExported by ward 3, outcome\n\n" + VALID_CSV,
    "letter case": VALID_CSV.replace("outcome", "OUTCOME")
    .replace("sick", "Sick", 3)
    .replace("yes", "YES", 2),
    "repeated header": VALID_CSV.replace(ROWS[30], "site,age,smoker,outcome\n" + ROWS[30]),
    "unnamed index": prepend_column("", range(60)),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_table_in_any_dialect_gives_the_same_arrays(dialect):
    assert_arrays_equal(load_csv(DIALECTS[dialect]), load_csv())


@pytest.mark.parametrize(
    ("cells", "delimiter", "decimal"),
    [
        (['"1,200"', "950", '"1,234,567.5"'], ",", "."),
        (["1.200", "950", "1.234.567,5"], ";", ","),
        (["1\N{NO-BREAK SPACE}200", "950", "1 234 567,5"], ";", ","),
        (["1'200", "950", "1'234'567.5"], "\t", "."),
    ],
)
def test_thousands_separators_are_read_once_the_decimal_mark_is_known(cells, delimiter, decimal):
    template = prepend_column("cost", ["{}"] * 60).replace(",", delimiter).replace(".", decimal)
    expected = load_csv(prepend_column("cost", [1200, 950, 1234567.5] * 20))
    assert_arrays_equal(load_csv(template.format(*cells * 20)), expected)


def test_decimal_commas_are_read_when_declared():
    assert_arrays_equal(load_csv(VALID_CSV.replace(",", ";").replace(".", ","), decimal=","), load_csv())


def test_numbers_are_standardized_and_text_is_one_hot_in_alphabetical_order():
    loaded = load_csv()
    assert loaded["x_train"][:, 0].mean() == pytest.approx(0, abs=1e-6)
    assert loaded["x_train"][:, 0].std() == pytest.approx(1)
    assert np.concatenate([loaded["x_train"], loaded["x_test"]])[:, 1:].sum(axis=0).tolist() == [15, 30, 15]
    assert np.bincount(loaded["y_test"]).tolist() == [5, 7]  # a fifth of 24 sick, then of 36 well


def test_missing_number_takes_the_mean_and_is_flagged():
    loaded = load_csv(prepend_column("dose", ["", "NA", "1", "3"] * 15))
    dose, flag = np.concatenate([loaded["x_train"], loaded["x_test"]])[:, :2].T
    assert flag.sum() == 30 and not dose[flag == 1].any() and dose[flag == 0].all()


def test_held_out_rows_do_not_affect_the_training_inputs():
    one_hot = load_csv(prepend_column("row", range(60)), categories=["row"])["x_train"][:, :48]
    assert one_hot.sum() == 48 and one_hot.shape == (48, 48)  # no column for a category of only test rows
    squares = load_csv(prepend_column("x", [n * n for n in range(60)]))
    ranks = np.concatenate([squares["x_train"], squares["x_test"]])[:, 0].argsort().argsort()
    test_rows = set(ranks[48:].tolist())
    changed = load_csv(
        prepend_column("x", [("", 1e9)[n % 2] if n in test_rows else n * n for n in range(60)])
    )
    np.testing.assert_array_equal(changed["x_train"], squares["x_train"])


INVALID_TABLES = {
    "stray text": (VALID_CSV.replace("27.5", "about 27", 1), "line 3, column 'age': cannot read 'about 27'"),
    "both decimal marks": (VALID_CSV.replace(",", ";").replace(".", ",", 1), "line 3.*cannot read '27.5'"),
    "comma in a comma-separated file": (prepend_column("dose", ['"1,5"', "2"] * 30), 'data.decimal = ","'),
    "thousands": (
        VALID_CSV.replace(",", ";").replace(".5", "").replace("27", "1,200"),
        "may group thousands",
    ),
    "quoted thousands": (VALID_CSV.replace(".5", "").replace("27", '"1,200"'), "cannot read '1,200'"),
    "dotted thousands": (VALID_CSV.replace(",", ";").replace(".5", "").replace("27", "1.200"), "may group"),
    "unquoted decimal comma": (VALID_CSV.replace(".", ","), "line 2 has 5 cells"),
    "percentages": (prepend_column("share", ["5%", "7%"] * 30), "cannot read '5%'"),
    "infinity": (VALID_CSV.replace("27.5", "1e999", 1), "cannot read '1e999'"),
    "names": (prepend_column("patient", [f"P{n}" for n in range(60)]), "60 different texts.*data.ignore"),
    "row numbers": (prepend_column("case", range(60)), "'case' looks like an identifier"),
    "ids": (prepend_column("PatientID", [n * n for n in range(60)]), "looks like an identifier"),
    "lowercase id": (prepend_column("subjectid", [n // 3 for n in range(60)]), "looks like an identifier"),
    "record number": (prepend_column("chart_no", [n**3 for n in range(60)]), "looks like an identifier"),
    "shuffled rows": (prepend_column("x", [n * 7 % 61 for n in range(60)]), "looks like an identifier"),
    "recoded label": (prepend_column("code", [7, 7, 7, 3, 3] * 12), "'code' is a copy of the label"),
    "incomplete copy": (
        prepend_column("c", ["a", "a", "", "b", "b", "a", "a", "a", "b", ""] * 6),
        "is a copy",
    ),
    "subdivided label": (prepend_column("stage", [0, 0, 0, 1, 2] * 12), "'stage' is a copy of the label"),
    "similar labels": (VALID_CSV.replace("well", "'well'", 9), "look like two spellings of one label"),
    "similar sites": (VALID_CSV.replace("St Mary", "St. Mary", 4), "line 16.*two spellings of one site"),
    "accents": (VALID_CSV.replace("Zürich", "Zurich", 4), "two spellings of one site"),
    "booleans": (
        VALID_CSV.replace("sick", "yes").replace("well", "N", 5).replace("well", "no"),
        "two spellings",
    ),
    "no label": (VALID_CSV.replace("outcome", "outcomes"), "data.label.*did you mean 'outcomes'"),
    "empty label": (VALID_CSV.replace("well", "", 1), "line 2, column 'outcome': the cell is empty"),
    "unknown label": (VALID_CSV.replace("well", "NA", 2), "'NA' is no label"),
    "misspelled label": (VALID_CSV.replace("sick", "sikc", 1), "line 5.*no other row has the label 'sikc'"),
    "measured label": (VALID_CSV.replace("sick", "0.5").replace("well", "1"), "'0.5' is no class"),
    "duplicate columns": (prepend_column("Age", [1] * 60), "2 columns are named 'age'"),
    "truncated": (VALID_CSV[:-12], "line 61 has"),
    "stray quote": (VALID_CSV.replace("well", '"well', 1), "line 2.*stray quote"),
    "header only": (VALID_CSV.splitlines()[0], "no rows"),
    "empty": ("", "it is empty"),
}


@pytest.mark.parametrize("case", INVALID_TABLES)
def test_invalid_table_is_rejected_with_its_cause(case):
    content, message = INVALID_TABLES[case]
    with pytest.raises(ScenarioError, match=message):
        load_csv(content)


@pytest.mark.parametrize(
    "marker", [".", "-", "N/A", "n.a.", "<NA>", "#REF!", "Unknown", "None", "x", "-9", "999"]
)
def test_missing_value_marker_among_numeric_labels_is_rejected_with_its_line(marker):
    with pytest.raises(ScenarioError, match=r"line 2, column 'outcome'.*looks like a missing value"):
        load_csv(VALID_CSV.replace("well", marker, 3).replace("well", "0").replace("sick", "1"))


@pytest.mark.parametrize("marker", [".", "--", "N/A", "?", "null", "none", "not recorded"])
def test_missing_value_marker_does_not_become_a_node(read_scenario, marker):
    save_csv(VALID_CSV.replace("Lyon", marker, 3))
    with pytest.raises(ScenarioError, match=r"line 3, column 'site'.*looks like a missing value"):
        read_scenario({"data": DATA_CONFIG})


@pytest.mark.parametrize(
    "names", [("+", "-"), ("A", "A+", "A-"), ("mild", "none", "severe"), ("1", "2", "3b"), ("-1", "1", "11")]
)
def test_labels_that_only_resemble_markers_or_each_other_are_classes(create_context, names):
    save_csv("\n".join(["x,outcome", *(f"{n * n % 7},{names[n % len(names)]}" for n in range(60))]))
    assert create_context({"data": DATA_CONFIG | {"site": None}}).dataset.class_names == names


def test_categories_key_takes_labels_and_sites_literally(read_scenario, create_context):
    save_csv(VALID_CSV.replace("Lyon", "NA").replace("well", "unknown"))
    raw_config = {"data": DATA_CONFIG | {"categories": ["site", "outcome"]}}
    assert read_scenario(raw_config).topology.names == ("NA", "St Mary", "Zürich")
    assert create_context(raw_config).dataset.class_names == ("sick", "unknown")


def test_class_name_is_the_spelling_without_a_trailing_dot():
    assert load_csv(VALID_CSV.replace("well", "well.", 30))[CLASS_NAMES_KEY] == ("sick", "well")


def test_spellings_of_one_integer_are_one_site(read_scenario):
    content = VALID_CSV.replace("Lyon", "1", 7).replace("Lyon", "1.0").replace("St Mary", "2.0")
    content = content.replace("Zürich", "010", 3).replace("Zürich", "10")
    assert_arrays_equal(load_csv(), load_csv(content))
    assert read_scenario({"data": DATA_CONFIG}).topology.names == ("1", "2", "10")


def test_missing_value_markers_in_a_text_column_are_one_category():
    marked, empty = (["a", "b", first, second] * 15 for first, second in (("NA", "?"), ("", "")))
    assert_arrays_equal(load_csv(prepend_column("kind", marked)), load_csv(prepend_column("kind", empty)))


@pytest.mark.parametrize("missing_values", [[-9.9, -9, "refused"], {"Dose": ["-9.9", "-9", "Refused"]}])
def test_declared_missing_values_equal_empty_cells(missing_values):
    expected = load_csv(prepend_column("dose", ["", "", "", "", "1", "9"] * 10))
    content = prepend_column("dose", ["-9", "-9.0", "-9.90", "refused", "1", "9"] * 10)
    assert_arrays_equal(load_csv(content, missing_values=missing_values), expected)


def test_declared_missing_value_is_no_site_and_applies_only_to_its_column(read_scenario):
    content = prepend_column("dose", ["Lyon", "1", "2"] * 20)
    assert load_csv(content, missing_values={"dose": ["Lyon"]})["site_train"].max() == 2
    with pytest.raises(ScenarioError, match=r"line 3, column 'site'.*data\.missing_values"):
        read_scenario({"data": DATA_CONFIG | {"missing_values": ["Lyon"]}})


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("lipid", [150 + n * n % 47 for n in range(60)]),
        ("income", [n**3 * 37 % 90_001 for n in range(60)]),
        ("separating", [(n % 5 < 3) + n / 100 for n in range(60)]),
        ("strong", [1, 1, 1, 1, 0] + [1, 1, 1, 0, 0] * 11),
    ],
)
def test_measurement_is_not_mistaken_for_an_identifier_or_the_label(name, cells):
    assert load_csv(prepend_column(name, cells))["x_train"].shape[1] == 5


@pytest.mark.parametrize("cells", [range(60), [7, 7, 7, 3, 3] * 12])
def test_keep_key_accepts_a_suspicious_column_as_a_number(cells):
    assert load_csv(prepend_column("day", cells), keep=["day"])["x_train"].shape[1] == 5


@pytest.mark.parametrize(
    ("rows", "label"),
    [(ROWS, "outcome"), (ROWS, "well"), (ROWS, "4"), (["0.5,2,1", "0.7,3,0"] * 9, "1"), (["0.5,2,1"], "y")],
)
def test_table_without_a_header_is_rejected(rows, label):
    with pytest.raises(ScenarioError, match="no header"):
        load_csv("\n".join(rows), label=label, site=None)


@pytest.mark.parametrize(("header", "label"), [("0,1,2,3", "3"), ("site,age,smoker,sick", "sick")])
def test_header_that_resembles_data_is_accepted(header, label):
    assert_arrays_equal(
        load_csv("\n".join([header, *ROWS]), label=label, site=header.split(",")[0]), load_csv()
    )


WRITERS = {
    "table.data": lambda frame, path: frame.to_csv(path, index=False),
    "table.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=0),
    "offset.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=1, startcol=2),
    "table.parquet": lambda frame, path: frame.set_axis(np.arange(60) ** 2).to_parquet(path),
    "typed.parquet": lambda frame, path: frame.astype({"dose": "float32", "outcome": "category"}).to_parquet(
        path
    ),
}


@pytest.mark.parametrize("filename", WRITERS)
def test_every_file_format_gives_the_data_of_the_csv(create_context, filename):
    save_csv(content := prepend_column("dose", ["0.1", "", "-2", "1e-7"] * 15))
    WRITERS[filename](pd.read_csv(io.StringIO(content)), filename)
    actual, expected = (
        create_context({"data": DATA_CONFIG | {"dataset": name}}) for name in (filename, "table.csv")
    )
    assert actual.dataset.compute_digest() == expected.dataset.compute_digest()
    assert_arrays_equal(actual.shards, expected.shards)


def test_worksheet_is_found_by_its_label_column_or_named_by_the_sheet_key():
    frame = pd.read_csv(io.StringIO(VALID_CSV))
    with pd.ExcelWriter("table.xlsx") as workbook:
        pd.DataFrame({"variable": frame.columns, "unit": "-"}).to_excel(workbook, sheet_name="Codebook")
        frame.to_excel(workbook, sheet_name="2024")
    assert_arrays_equal(load_table("table.xlsx"), load_csv())
    with pd.ExcelWriter("table.xlsx", mode="a") as workbook:
        frame[:30].to_excel(workbook, sheet_name="2025")
    with pytest.raises(ScenarioError, match=r"data\.sheet.*'2024', '2025' each have a column"):
        load_table("table.xlsx")
    assert_arrays_equal(
        load_table("table.xlsx", sheet="2025"), load_csv("\n".join(VALID_CSV.splitlines()[:31]))
    )


@pytest.mark.parametrize(
    ("filename", "message"), [("table.xlsx", "Excel workbook"), ("table.parquet", "Parquet")]
)
def test_text_file_with_a_binary_suffix_is_rejected(filename, message):
    Path(filename).write_text(VALID_CSV, encoding="utf-8")
    with pytest.raises(ScenarioError, match=f"cannot be read as.* {message}"):
        load_table(filename)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(start=st.integers(0, 200), length=st.integers(0, 30), text=st.text(',;.-"\n #e01éNA', max_size=8))
def test_corrupted_table_gives_finite_inputs_or_a_scenario_error(start, length, text):
    try:
        inputs = load_csv(VALID_CSV[:start] + text + VALID_CSV[start + length :])["x_train"]
    except ScenarioError as error:
        assert error.key.startswith("data.")
    else:
        assert np.isfinite(inputs).all()


def test_loading_time_is_linear_in_the_number_of_columns():
    def measure_cpu_seconds(column_count):
        values = np.random.default_rng(0).random((10, column_count)).round(3)
        frame = pd.DataFrame(values).add_prefix("gene").assign(outcome=[0, 1] * 5)
        frame.to_csv("table.csv", index=False)
        start = time.process_time()
        load_table("table.csv", site=None, ignore=list(frame.columns[: column_count // 4]))
        return time.process_time() - start

    assert measure_cpu_seconds(6000) < 30 * measure_cpu_seconds(500)  # 12 if linear, 144 if quadratic


def test_ignored_column_is_not_parsed():
    assert_arrays_equal(load_csv(prepend_column("id", ["1", "x"] * 30), ignore=["ID"]), load_csv())


def test_label_column_listed_as_an_input_is_rejected():
    with pytest.raises(ScenarioError, match=r"also in data\.label"):
        load_csv(keep=["outcome"])


def test_file_over_the_size_limit_is_rejected_before_parsing(read_scenario):
    with Path("table.csv").open("wb") as file:
        file.truncate(table_file.MAX_FILE_BYTES + 1)
    with pytest.raises(ScenarioError, match="limit of 100 MB"):
        read_scenario({"data": DATA_CONFIG})


def test_sites_set_the_node_count_and_names(read_scenario):
    save_csv()
    assert read_scenario({"data": DATA_CONFIG}).topology.names == ("Lyon", "St Mary", "Zürich")
    save_csv(VALID_CSV.replace("Lyon", "Graz"))
    assert read_scenario({"data": DATA_CONFIG}).topology.names == ("Graz", "St Mary", "Zürich")


def test_each_node_has_its_sites_rows_in_any_order_of_names(create_context):
    save_csv(prepend_column("mark", [(30, 10, 20)[n % 3] for n in range(60)]))
    network = {"names": ["zürich", "hub", "Lyon", "St  Mary"], "routers": ["hub"]}
    context = create_context({"data": DATA_CONFIG, "network": network})
    marks = {
        node: set(context.dataset.train.inputs[shard, 0].round()) for node, shard in context.shards.items()
    }
    assert marks == {0: {1}, 2: {-1}, 3: {0}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network.names": ["Zurich", "Lyon", "St Mary"]}, "rows for 'Zürich'.*did you mean 'Zurich'"),
        ({"network.names": [*SITES, "Bern"]}, "no rows for the node 'Bern'"),
        ({"network.nodes": 5}, "is 5, but the table has 3 sites"),
        ({"data.partition": "dirichlet"}, "no effect beside data.site"),
        ({"data.validation": 0.97}, "no rows left to train on"),
    ],
)
def test_sites_that_conflict_with_the_scenario_are_rejected(create_context, overrides, message):
    save_csv()
    with pytest.raises(ScenarioError, match=message):
        create_context({"data": DATA_CONFIG}, overrides)


def test_misspelled_site_does_not_become_a_node(read_scenario):
    save_csv(VALID_CSV.replace("Lyon", "Lyons", 1))
    with pytest.raises(ScenarioError, match=r"line 3.*no other row has the site 'Lyons'"):
        read_scenario({"data": DATA_CONFIG})


def test_each_site_is_evaluated_on_its_own_rows_and_the_saved_scenario_reproduces(create_context):
    save_csv()
    raw_config = {"rounds": 2, "data": DATA_CONFIG | {"test": 0.5}, "network": {"names": SITES}}
    result, test = swarm.run(raw_config, workers=1), create_context(raw_config).dataset.test
    for site_index, name in enumerate(sorted(SITES)):
        inputs, labels = test.get_batch(np.flatnonzero(test.sites == site_index))
        probabilities, row = (
            result.model(inputs).detach().softmax(1),
            result.nodes.set_index("name").loc[name],
        )
        assert row.test_samples == len(labels) == 10
        assert row.balanced_accuracy == pytest.approx(
            balanced_accuracy_score(labels, probabilities.argmax(1))
        )
        assert row.auc == pytest.approx(roc_auc_score(labels, probabilities[:, 1]))
    rerun = swarm.run(result.folder / "scenario.toml", workers=1, cache=False)
    assert rerun.summary["ledger_head"] == result.summary["ledger_head"]


@pytest.mark.parametrize("spellings", [["AA", "Aa", "aa"], ["250.0", "250.00", "250"]])
def test_categories_key_keeps_every_spelling_of_an_input(spellings):
    inputs = load_csv(prepend_column("code", spellings * 20), categories=["code"])["x_train"]
    assert inputs.shape[1] == 3 + 4


def test_frequent_case_variants_of_an_unlisted_input_are_rejected():
    with pytest.raises(ScenarioError, match=r"'AA', 'Aa', 'aa' differ only in letter case.*data\.categories"):
        load_csv(prepend_column("genotype", ["AA", "Aa", "aa"] * 20))


@pytest.mark.parametrize("names", [("AA", "Aa", "aa"), ("250.0", "250.00", "401.9"), ("2.0", "2.00", "3")])
def test_categories_key_keeps_every_spelling_of_a_label(create_context, names):
    save_csv("\n".join(["x,outcome", *(f"{n * n % 7},{names[n % 3]}" for n in range(60))]))
    context = create_context(
        {
            "data": DATA_CONFIG | {"site": None, "categories": ["outcome"]},
            "attacks": [{"kind": "backdoor", "nodes": [0], "target_label": names[0]}],
        }
    )
    assert context.dataset.class_names == names
    assert context.attacks["attacks.0"].instance.target_label == 0
