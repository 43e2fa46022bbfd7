"""The pytest entry point. Every pytest session loads it, so it imports the simulator only when needed."""

import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from swarm.experiments.pytest_session import RUNS_DIRECTORY_KEY, get_worker_count


def pytest_configure(config: pytest.Config) -> None:
    controller_directory = getattr(config, "workerinput", {}).get("swarm_runs")
    directory = Path(controller_directory or Path(tempfile.gettempdir(), f"swarm-pytest-{uuid.uuid4().hex}"))
    config.stash[RUNS_DIRECTORY_KEY] = directory
    if not controller_directory:
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["swarm_runs"] = str(node.config.stash[RUNS_DIRECTORY_KEY])


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(".scenario.toml"):
        return None
    # A local import, because pytest would resolve a lazy one when it registers this module.
    from swarm.experiments.pytest_items import ScenarioCollector

    return ScenarioCollector.from_parent(parent, path=file_path)


@pytest.fixture
def run_scenario(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`swarm.run`, but a path may be relative to the test's file, and missing data skips the test."""
    from swarm.experiments.runner import run
    from swarm.scenario.sections.data import MissingDataError

    def run_or_skip(scenario: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(scenario, str | Path) and (request.path.parent / scenario).is_file():
            scenario = request.path.parent / scenario
        options.setdefault("workers", get_worker_count(request.config))
        try:
            return run(scenario, *arguments, **options)
        except MissingDataError as error:
            pytest.skip(error.message)

    return run_or_skip
