import shutil

import pytest

import swarm
from swarm.experiments.report import write_report

_CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


class ReportPage:
    """A report that is open in the browser, with the errors that it logged and the URLs that it requested."""

    def __init__(self, browser, path):
        self.page = browser.new_page(viewport={"width": 1200, "height": 900})
        self.errors, self.requested_urls = [], []
        self._local_url_prefixes = (path.as_uri(), "blob:", "data:")
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("request", lambda request: self.requested_urls.append(request.url))
        self.page.goto(path.as_uri())
        self.page.wait_for_function("() => !document.querySelector('#status:not(.warning)')")
        self.assert_no_errors_or_requests()

    def assert_no_errors_or_requests(self):
        assert self.errors == []
        assert [url for url in self.requested_urls if not url.startswith(self._local_url_prefixes)] == []

    def get_text(self, selector):
        return self.page.text_content(selector)

    def get_figure_ids(self):
        return self.page.eval_on_selector_all(".js-plotly-plot", "plots => plots.map(plot => plot.id)")

    def get_visible_figure_ids(self):
        return [figure_id for figure_id in self.get_figure_ids() if self.page.is_visible(f"#{figure_id}")]

    def get_traces(self, figure_id):
        traces = self.page.eval_on_selector(f"#{figure_id}", "plot => plot.data")
        return {trace.get("name"): trace for trace in traces}

    def get_table_rows(self, table_id):
        script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        titles, *rows = self.page.eval_on_selector_all(f"#{table_id} tr", script)
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def select_round(self, round_number):
        round_input = self.page.get_by_label("Round", exact=True)
        round_input.fill(str(round_number))
        round_input.press("Enter")
        self.page.get_by_text(f"Round {round_number} took").wait_for()

    def export_svg(self, figure_id):
        with self.page.expect_download() as download:
            self.page.locator(f"figure:has(#{figure_id})").get_by_text("Save SVG").click()
        assert download.value.suggested_filename == f"{figure_id}.svg"
        return download.value.path().read_text(encoding="utf-8")

    def get_hover_text(self, figure_id, trace_index=0):
        """Return the hover label of the first point of a trace."""
        script = "(plot, curveNumber) => Plotly.Fx.hover(plot, [{curveNumber, pointNumber: 0}])"
        self.page.eval_on_selector(f"#{figure_id}", script, trace_index)
        return self.get_text(f"#{figure_id} .hovertext")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("requires Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS.split())


@pytest.fixture(scope="module")
def open_report(browser):
    """Teardown asserts that no report logged an error or made a network request during any test."""
    reports = []

    def open_report(directory):
        reports.append(ReportPage(browser, write_report(directory)))
        return reports[-1]

    yield open_report
    for report in reports:
        report.assert_no_errors_or_requests()


@pytest.fixture(scope="session")
def demo_result(tmp_path_factory):
    return swarm.run("demo", out=tmp_path_factory.mktemp("demo"), workers=1)


@pytest.fixture
def run_timing_scenario(tmp_path):
    def run_timing_scenario(**overrides):
        scenario = {
            "rounds": 6,
            "model": {"kind": "none", "size": "1MB"},
            "training": {"duration": "1s"},
            "network": {"nodes": 7},
        }
        return swarm.run(scenario | overrides, out=tmp_path / "run")

    return run_timing_scenario


@pytest.fixture(scope="session")
def injection_text():
    """Text that is markup to a browser, to plotly's labels and templates, to Jinja and to a spreadsheet."""
    return "=</script><img src=x onerror=alert(1)><a href='x'>A</a><b>B</b>&amp;%{x}{{7*7}}"


@pytest.fixture(scope="session")
def privacy_result(tmp_path_factory):
    """A run with three membership attacks, an entropy trace, a twin, noise, and poisoning in round 3."""
    membership_attack = {"kind": "membership", "nodes": [1], "victims": [0, 2]}
    scenario = {
        "rounds": 5,
        "twin": True,
        "data": {"dataset": "digits", "partition": "dirichlet", "samples_per_node": 120},
        "model": {"kind": "mlp"},
        "network": {"nodes": 4},
        "privacy": {"kind": "noisy_update", "clip": 5.0, "noise": 0.01},
        "trace": {"node": 0, "samples": 20, "rounds": [2, 3, 5]},
        "defenses": [{"kind": "multi_krum", "assumed_attackers": 0}],
        "attacks": [
            {"kind": "sign_flip", "nodes": [3], "rounds": [3]},
            membership_attack | {"method": "confidence"},
            membership_attack | {"method": "differential_1", "name": "granted", "references": 20},
            membership_attack | {"method": "source", "seen_as": "validator"},
        ],
    }
    return swarm.run(scenario, out=tmp_path_factory.mktemp("privacy"), workers=1, cache=False)
