// The entry point of a sweep report.

import { appendSection, createCaption, createElement } from "#report/common/dom.js";
import { getFormatter } from "#report/common/format.js";
import { loadPage } from "#report/common/page.js";
import { createFieldColumn, createTable } from "#report/common/table.js";
import { renderComparisonSection } from "#report/sweep/comparison.js";
import { Grid, getAttackName } from "#report/sweep/grid.js";
import { renderScatterSection } from "#report/sweep/scatter.js";

/** @import { Column } from "#report/common/table.js" */
/** @import { Point, Sweep } from "./types.js" */

const POINT_TABLE_METRICS = [
  "rounds_committed",
  "accuracy",
  "balanced_accuracy",
  "auc",
  "attack_success",
  "attack_free_success",
  "peak_attack_success",
  "peak_attack_free_success",
  "defense_active_rounds",
  "detection_recall",
  "divergence",
  "epsilon",
  "round_seconds.mean",
  "simulated_seconds",
  "failed_attempts",
  "late_updates",
  "bytes_sent",
];

/** @param {Sweep} sweep */
function renderSweepReport(sweep) {
  const grid = new Grid(sweep);
  // Leakage is one side of a trade-off, so a sweep that measures it starts with the scatter plot.
  const isScatterFirst = sweep.leakage_metrics.length > 0;
  if (isScatterFirst) renderScatterSection(grid, sweep);
  if (grid.metrics.length) renderComparisonSection(grid, sweep.default_metric ?? grid.metrics[0]);
  if (!isScatterFirst) renderScatterSection(grid, sweep);
  renderPointSection(sweep);
}

/** @param {Sweep} sweep */
function renderPointSection(sweep) {
  /** @type {(metric: string, title: string) => Column<Point>} */
  const createMetricColumn = (metric, title) => ({
    title,
    getValue: (point) => point.summary[metric],
    renderValue: getFormatter(sweep.units[metric]),
  });
  const hasTampering = sweep.points.some((point) => point.summary.tampered_rounds);
  const metrics = [...POINT_TABLE_METRICS, ...(hasTampering ? ["tampered_rounds"] : [])];
  /** @type {Column<Point>[]} */
  const columns = [
    {
      title: "report",
      getValue: (point) => point.directory,
      renderValue: (directory, point) => createElement("a", { href: String(point.report_url) }, directory),
    },
    createFieldColumn("case"),
    ...sweep.keys.map((key) => createSweptKeyColumn(key, new Map(sweep.abbreviations[key]))),
    createFieldColumn("status"),
    ...sweep.leakage_metrics.map((metric) => createMetricColumn(metric, `leakage: ${getAttackName(metric)}`)),
    ...metrics.map((metric) => createMetricColumn(metric, metric.replaceAll("_", " "))),
    createFieldColumn("reason"),
  ];
  appendSection("points", "Points").append(
    createCaption("A row for each run. results.csv has every field, and means.csv the means."),
    createTable("point-table", columns, sweep.points),
  );
}

/**
 * @param {string} key
 * @param {Map<string, string>} abbreviations
 * @returns {Column<Point>}
 */
function createSweptKeyColumn(key, abbreviations) {
  return {
    title: key,
    getValue: (point) => point.swept[key],
    renderValue: (value) =>
      createElement("span", { title: value }, abbreviations.get(value) ?? String(value)),
  };
}

await loadPage(renderSweepReport);
