"""Each page's examples run in order, in an empty directory. docs/contributing.md lists the kinds of block."""

import doctest
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from commands import ROOT, run_shell, write_file

import swarm

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OUTPUT_OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def list_blocks(page):
    """tests/ledger runs the interactive session, which needs a ledger."""
    return [block for block in BLOCK.findall(page.read_text()) if not block[2].startswith(">>>")]


def write_user_files(directory):
    """Write the files that examples name as the reader's own."""
    generator = np.random.default_rng(0)
    ages = generator.integers(20, 90, 120)
    patients = {"patient_id": range(120), "hospital": ["north", "south", "west"] * 40, "age": ages}
    pd.DataFrame(patients | {"outcome": ages + generator.normal(0, 20, 120) > 55}).to_csv(
        directory / "patients.csv", index=False
    )
    graph = nx.complete_graph(4)
    nx.set_edge_attributes(graph, 500.0, "distance")
    nx.set_edge_attributes(graph, 1e9, "capacity")
    nx.write_gml(graph, directory / "gaia.gml")


@parametrize_pages([page for page in PAGES if list_blocks(page)])
def test_examples_run_and_print_what_the_page_shows(tmp_path, page):
    write_user_files(tmp_path)
    printed, example_count = "", 0
    for language, title, code in list_blocks(page):
        if title:
            write_file(tmp_path / title, code)
        elif language == "output":
            assert doctest.OutputChecker().check_output(code, printed, OUTPUT_OPTIONS), printed
        elif language == "toml":
            scenario = write_file(tmp_path / "example.scenario.toml", code)
            assert not swarm.run(scenario, workers=1).failures, code
            example_count += 1
        elif language in ("sh", "python"):
            write_file(tmp_path / "example.py", code)
            process = run_shell(code if language == "sh" else "python example.py", tmp_path)
            assert process.returncode == 0, f"{code}\n{process.stdout}\n{process.stderr}"
            printed, example_count = process.stdout, example_count + 1
        else:
            assert language == "text"
    assert example_count or {language for language, _, _ in list_blocks(page)} == {"text"}


def test_long_running_commands_name_existing_scenarios_and_scripts():
    text = "".join(page.read_text() for page in PAGES)
    names = re.findall(r"^    swarm (?:run|sweep) (\S+)", text, re.MULTILINE)
    scripts = re.findall(r"^    python (benchmarks/\S+)", text, re.MULTILINE)
    shipped = {path.name.partition(".")[0] for path in (ROOT / "experiments").rglob("*.scenario.toml")}
    assert names and set(names) <= shipped
    assert scripts and all((ROOT / script).is_file() for script in scripts)


@parametrize_pages(PAGES)
def test_links_resolve(page):
    for filename, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / filename if filename else page
        assert target.exists(), filename
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{filename}#{anchor}"
