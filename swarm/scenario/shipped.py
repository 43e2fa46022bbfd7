"""Finds the scenarios that ship with the package, which can be run by name."""

from pathlib import Path

from swarm.config.errors import ScenarioError, format_suggestion

SCENARIO_SUFFIX = ".scenario.toml"


def list_shipped_scenarios() -> dict[str, Path]:
    """Return the path of each shipped scenario, by name."""
    directory = Path(__file__).parents[1] / "experiments" / "scenarios"
    paths = sorted(directory.rglob(f"*{SCENARIO_SUFFIX}"))
    return {path.name.removesuffix(SCENARIO_SUFFIX): path for path in paths}


def find_scenario_file(source: str | Path) -> Path:
    """Return the path of `source`. A user's file takes precedence over a shipped scenario of that name."""
    for path in (Path(source), Path(f"{source}{SCENARIO_SUFFIX}")):
        if path.is_file():
            return path
    paths_by_name = list_shipped_scenarios()
    if str(source) not in paths_by_name:
        hint = format_suggestion(source, paths_by_name)
        raise ScenarioError("", f"is neither a file nor a shipped scenario; {hint}")
    return paths_by_name[str(source)]
