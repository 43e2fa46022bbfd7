"""Publishes a run in its output directory.

Invariants: a run appears only when it is complete. Only files that an earlier run wrote are ever deleted or
overwritten, only with `force`, and never if the new run reads them.
"""

import csv
import filecmp
import json
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, zip_longest
from pathlib import Path
from typing import Any

from swarm.config.errors import ScenarioError
from swarm.results import filenames
from swarm.results.inventory import RunFiles, list_run_files
from swarm.scratch import create_scratch_directory, remove_abandoned_directories

_IGNORED_FILENAMES = (".DS_Store", ".gitkeep", "Thumbs.db")


def is_empty_directory(directory: Path, ignored_filenames: Collection[str] = ()) -> bool:
    """Return whether `directory` is absent, or holds only `ignored_filenames` and file managers' metadata."""
    ignored_names = {*_IGNORED_FILENAMES, *ignored_filenames}
    return not directory.exists(follow_symlinks=False) or (
        directory.is_dir() and all(file.name in ignored_names for file in directory.iterdir())
    )


def generate_numbered_paths(stem: Path) -> Iterator[Path]:
    """Yield `stem`, `stem`-2, `stem`-3 and so on."""
    yield stem
    yield from (stem.with_name(f"{stem.name}-{number}") for number in count(2))


def check_run_directory(directory: Path, run: RunFiles, force: bool) -> None:
    """Raise `ScenarioError` unless `run` may be published in `directory`.

    Without `force`, a stored run of the same scenario is accepted, since `publish_run` keeps it.
    """
    if is_empty_directory(directory):
        return
    if not (stored_files := list_run_files(directory)):
        raise ScenarioError("--out", f"{directory} is not empty and holds no run; choose a new directory")
    stored_scenario = directory / filenames.SCENARIO
    is_same_scenario = stored_scenario in stored_files and (
        stored_scenario.read_bytes() == run.scenario_text.encode()
    )
    if force:
        reject_overwritten_inputs(
            [file for file in stored_files if not (is_same_scenario and file == stored_scenario)], run
        )
        reject_collisions([directory / filename for filename in run.output_filenames], stored_files)
        _reject_foreign_model(directory / filenames.MODEL, stored_files)
    elif not is_same_scenario:
        raise ScenarioError(
            "--out", f"{directory} holds another run's results; choose a new directory, or add --force"
        )


def reject_overwritten_inputs(replaced_files: Iterable[Path], *runs: RunFiles) -> None:
    """Raise `ScenarioError` if one of `runs` reads one of `replaced_files`, by whichever path."""
    input_ids = set(map(_get_file_id, {path for run in runs for path in run.input_paths})) - {None}
    for file in replaced_files:
        if _get_file_id(file) in input_ids:
            message = f"{file} is an input of this scenario, and would be replaced"
            raise ScenarioError("--out", f"{message}; choose a new directory, or copy the input elsewhere")


def reject_collisions(new_files: Iterable[Path], replaced_files: Iterable[Path]) -> None:
    """Raise `ScenarioError` if one of `new_files` exists and is not among `replaced_files`."""
    for file in sorted(set(new_files).difference(replaced_files)):
        if file.exists(follow_symlinks=False):
            message = f"{file} would be overwritten, and Swarmscope did not write it or it was edited"
            raise ScenarioError("--out", f"{message}; rename it, or choose a new directory")


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory beside `directory`. It is removed unless it has been published."""
    with ExitStack() as stack:
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned_directories(directory.parent)
            staging_directory = stack.enter_context(create_scratch_directory(directory.parent))
        except OSError as error:
            raise ScenarioError("--out", f"cannot write in {directory.parent}: {error.strerror}") from None
        yield staging_directory


def publish_run(staging_directory: Path, directory: Path, run: RunFiles, force: bool) -> Path:
    """Move the staged run to `directory`, or to the next unused numbered path, and return its location.

    With `force`, the run stored in `directory` is deleted first, unless that has become unsafe meanwhile.
    """
    if force and not is_empty_directory(directory):
        try:
            check_run_directory(directory, run, force)
            for file in list_run_files(directory):
                file.unlink()
        except ScenarioError, PermissionError:
            pass  # the finished run is kept under the next numbered path
        else:
            move_run(staging_directory, directory)
            return directory
    for candidate in filter(is_empty_directory, generate_numbered_paths(directory)):
        try:
            move_run(staging_directory, candidate)
        except OSError:
            if is_empty_directory(candidate) or not (staging_directory / filenames.SCENARIO).exists():
                raise
        else:
            return candidate
    raise AssertionError("generate_numbered_paths is infinite")


def move_run(staging_directory: Path, directory: Path) -> None:
    """Rename `staging_directory` to `directory` or, if that exists, move the files, the summary last."""
    if not directory.is_dir():
        staging_directory.rename(directory)
        return
    (directory / filenames.SCENARIO).touch(exist_ok=False)  # of two concurrent runs, only one gets past this
    move_order = {filenames.SCENARIO: -1, filenames.SUMMARY: 1}
    for file in sorted(staging_directory.iterdir(), key=lambda file: move_order.get(file.name, 0)):
        shutil.move(file, directory / file.name)


def has_equal_results(staging_directory: Path, directory: Path) -> bool:
    """Return whether `directory` has every file of `staging_directory`, equal but for wall-clock times."""
    try:
        return all(_is_equal_file(file, directory / file.name) for file in staging_directory.iterdir())
    except OSError, ValueError, csv.Error:
        return False


def _reject_foreign_model(path: Path, stored_files: Collection[Path]) -> None:
    """A timing-only run would not overwrite `path`, but would fail verification next to it."""
    if path.exists() and path not in stored_files:
        message = f"{path} was not written by the stored run, and would appear to be the new run's model"
        raise ScenarioError("--out", f"{message}; rename it, or choose a new directory")


def _is_equal_file(first: Path, second: Path) -> bool:
    if first.name not in (filenames.SUMMARY, filenames.ROUNDS):
        return filecmp.cmp(first, second, shallow=False)
    record_pairs = zip_longest(_read_records(first), _read_records(second))
    return all(first_record == second_record for first_record, second_record in record_pairs)


def _read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the summary, or each row of a table, without its wall-clock fields."""
    with path.open(encoding="utf-8", newline="") as file:
        for record in [json.load(file)] if path.name == filenames.SUMMARY else csv.DictReader(file):
            yield {key: record[key] for key in record if not str(key).endswith("wall_seconds")}


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino
