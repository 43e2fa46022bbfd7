"""A self-contained `report.html` for a run or a sweep, built only from the files in its output directory.

Python reads the files and writes the headline; the JavaScript modules in `assets` draw the figures. No
scenario is loaded, so reporting on untrusted results executes none of their code.
"""

from pathlib import Path

from swarm.config.errors import ScenarioError
from swarm.experiments.report.io import wrap_file_errors, write_text_atomically
from swarm.experiments.report.run.page import render_run_page
from swarm.experiments.report.sweep.page import render_sweep_page
from swarm.results import filenames

__all__ = ["write_report"]


def write_report(directory: Path) -> Path:
    """Write `directory/report.html` atomically, and return its path.

    Raises `ScenarioError` if a result file in `directory` is missing, malformed or truncated.
    """
    if (directory / filenames.SWEEP).is_file():
        with wrap_file_errors(directory / filenames.SWEEP):
            html = render_sweep_page(directory)
    elif (directory / filenames.SUMMARY).is_file():
        with wrap_file_errors(directory / filenames.SUMMARY):  # reads of other files have their own wrapper
            html = render_run_page(directory)
    else:
        message = (
            f"contains neither {filenames.SUMMARY} nor {filenames.SWEEP}; "
            "expected the output directory of a run or a sweep"
        )
        raise ScenarioError("", message, str(directory))
    write_text_atomically(directory / filenames.REPORT, html)
    return directory / filenames.REPORT
