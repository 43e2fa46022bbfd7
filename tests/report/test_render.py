"""The packaging of the JavaScript modules, and the Content-Security-Policy that restricts them."""

import re
import shutil
from pathlib import Path

import pytest

from swarm.experiments.report import write_report

STORED_RUN = Path(__file__).parents[1] / "stored/format-1"


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(STORED_RUN, tmp_path / "run")


def test_write_report_same_files_gives_identical_html(run_directory):
    assert write_report(run_directory).read_bytes() == write_report(run_directory).read_bytes()


def test_nonce_changes_with_user_text(run_directory):
    def get_nonces():
        return set(re.findall(r' nonce="(.+?)"', write_report(run_directory).read_text(encoding="utf-8")))

    (original_nonce,) = get_nonces()
    with (run_directory / "scenario.toml").open("a") as file:
        file.write(f"\n# {original_nonce}\n")
    (new_nonce,) = get_nonces()
    assert new_nonce != original_nonce


@pytest.mark.parametrize("has_policy", [True, False])
@pytest.mark.parametrize(
    "script",
    [
        "<script>window.executed = true</script>",
        '<script src="data:text/javascript,window.executed=true"></script>',
    ],
)
def test_foreign_script_runs_only_without_policy(browser, run_directory, script, has_policy):
    path = write_report(run_directory)
    html = path.read_text(encoding="utf-8").replace("<main>", f"{script}<main>")
    if not has_policy:
        html = re.sub(r'<meta http-equiv="Content-Security-Policy".*>', "", html)
    path.write_text(html, encoding="utf-8")
    with browser.new_page() as page:
        page.goto(path.as_uri())
        page.locator("#status").wait_for(state="detached")
        assert page.evaluate("'executed' in window") is not has_policy
