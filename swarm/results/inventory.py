"""Which files a run reads and writes, and which files of a directory a stored run wrote."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from swarm.config.errors import ScenarioError
from swarm.results import filenames
from swarm.results.result import read_summary
lazy from swarm.results.writer import serialize_scenario
lazy from swarm.scenario import Scenario, ScenarioFile
lazy from swarm.scenario.shipped import find_scenario_file

# In the order of deletion: the last two determine which of the others belong to the run.
_COMMON_FILENAMES = (
    filenames.ROUNDS, filenames.NODES, filenames.UPDATES, filenames.EVENTS, filenames.NETWORK,
    filenames.LEDGER, filenames.SCENARIO, filenames.SUMMARY,
)  # fmt: skip
_ATTACHED_TOPOLOGY = "topology.json"
_REPORT_SIGNATURES = (b'<meta http-equiv="Content-Security-Policy"', b"Swarmscope</title>")
_REPORT_HEAD_BYTES = 16_384


@dataclass(frozen=True)
class RunFiles:
    """The files of a run that has not started."""

    scenario_text: str
    output_filenames: tuple[str, ...]
    """The files that it will write, except the report."""
    input_paths: frozenset[Path]
    """The scenario file, and each string of the scenario read as a path, since a plug-in may open any."""

    @classmethod
    def from_scenario(cls, scenario: Scenario, scenario_file: ScenarioFile) -> Self:
        result_filenames = list_filenames(scenario.data is not None, bool(scenario.membership_attacks))
        strings = set(_find_strings(scenario.to_dict()))
        strings |= {text.rpartition(":")[0] for text in strings if ".py:" in text}
        if scenario_file.source:
            with suppress(ScenarioError):  # it has been deleted
                strings.add(str(find_scenario_file(scenario_file.source).resolve()))
        input_paths = frozenset(
            path for text in strings for path in _find_files(text, scenario_file.directory)
        )
        return cls(
            serialize_scenario(scenario), (*scenario.network.attachments, *result_filenames), input_paths
        )


def list_filenames(has_model: bool, has_membership: bool) -> list[str]:
    """Return the names of a run's result files, apart from its report and an attached topology."""
    optional_filenames = [filenames.MODEL] * has_model + [
        filenames.MEMBERSHIP,
        filenames.ROC,
    ] * has_membership
    return [*optional_filenames, *_COMMON_FILENAMES]


def list_run_files(directory: Path) -> list[Path]:
    """Return the files that the run stored in `directory` wrote, or none if it holds no run."""
    try:
        summary = read_summary(directory)
    except ScenarioError:
        return []
    if "ledger_head" not in summary:
        return []
    result_filenames = list_filenames(summary.get("model_hash") is not None, bool(summary.get("membership")))
    with suppress(OSError, ValueError, LookupError, TypeError):
        scenario = tomllib.loads((directory / filenames.SCENARIO).read_text(encoding="utf-8"))
        if scenario["network"]["topology"] == _ATTACHED_TOPOLOGY:
            result_filenames.insert(0, _ATTACHED_TOPOLOGY)
    if is_report(directory / filenames.REPORT):
        result_filenames.insert(0, filenames.REPORT)
    return list(filter(is_regular_file, (directory / filename for filename in result_filenames)))


def is_report(path: Path) -> bool:
    """Return whether `path` is a report that Swarmscope wrote."""
    if not is_regular_file(path):
        return False
    with path.open("rb") as file:
        head = file.read(_REPORT_HEAD_BYTES)
    return all(signature in head for signature in _REPORT_SIGNATURES)


def is_regular_file(path: Path) -> bool:
    """Swarmscope writes no symlink, so one is always the user's."""
    return path.is_file() and not path.is_symlink()


def _find_files(text: str, scenario_directory: Path) -> list[Path]:
    """Return the existing files that `text` names, relative to `scenario_directory` or the working one."""
    try:
        paths = [base / Path(text).expanduser() for base in (scenario_directory, Path.cwd())]
    except RuntimeError, ValueError:  # it starts with a tilde and names no user
        return []
    return [path for path in paths if path.is_file()]


def _find_strings(value: object) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_strings(item)
