import pytest

from swarm.config.errors import ScenarioError
from swarm.config.tabular.column import Column
from swarm.scenario import ScenarioFile

GENOTYPES = ["aa", "AA", "Aa"] * 5


def create_column(cells):
    return Column("genotype", tuple(cells), tuple(range(2, len(cells) + 2)))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (GENOTYPES, (["AA", "Aa", "aa"], [2, 0, 1] * 5)),
        (["250.00", "250.0", "7.0"], (["7", "250.0", "250.00"], [2, 1, 0])),
    ],
)
def test_group_cells_literal_column_keeps_spellings_distinct(cells, expected):
    assert create_column(cells).group_cells(is_literal=True) == expected


def test_group_cells_frequent_case_variants_are_rejected():
    message = r"line 4, .*'AA', 'Aa', 'aa' differ only in letter case.*one spelling.*data\.categories"
    with pytest.raises(ScenarioError, match=message):
        create_column(GENOTYPES).group_cells(is_literal=False)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["high"] * 6 + ["High"] * 4, ["high"]),
        (["high"] * 100 + ["High"] * 10, ["high"]),
        (["NaN"] * 6 + ["nan"] * 5, ["NaN"]),
    ],
)
def test_group_cells_rare_case_variants_and_missing_markers_are_merged(cells, expected):
    assert create_column(cells).group_cells(is_literal=False)[0] == expected


def test_literal_sites_differing_in_case_never_share_a_node(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("site,x,y\n" + "Bern,1,a\nbern,2,b\n" * 2)
    data = {"dataset": path, "label": "y", "site": "site", "categories": ["site"]}
    scenario = ScenarioFile.from_source({"data": data}).resolve_single_scenario()
    assert scenario.data.map_sites_to_nodes(scenario.topology) == [0, 1]
    scenario_file = ScenarioFile.from_source({"data": data, "network": {"names": ["BERN", "Graz"]}})
    with pytest.raises(ScenarioError, match="both match the node 'BERN'"):
        scenario_file.resolve_single_scenario()
