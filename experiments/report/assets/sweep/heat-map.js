// A heat map of a two-dimensional slice. It must stay readable for all attacks against all defenses.

import { getMax, getMin, getUnique } from "#report/common/arrays.js";
import { createCategoryAxis } from "#report/common/axes.js";
import { escapeLabel, formatPercent, formatSignedPoints, getFormatter } from "#report/common/format.js";
import { BLUE_COLOR_SCALE, COLORS } from "#report/common/palette.js";

/** @import { FigureSpec, HeatmapTrace, ScatterTrace } from "#report/common/figure.js" */
/** @import { MarkerSymbol } from "#report/common/palette.js" */
/** @import { Slice } from "#report/sweep/slice.js" */

const MAX_LABELED_COLUMNS = 24;
const MAX_LABELED_ROWS = 40;
const MAX_WIDE_COLUMNS = 10;

/** @type {Record<string, {symbol: MarkerSymbol, color: string}>} */
const STATUS_STYLES = {
  skipped: { symbol: "x-thin", color: COLORS.gray },
  stalled: { symbol: "line-ew", color: COLORS.orange },
  error: { symbol: "asterisk", color: COLORS.vermilion },
};

/**
 * @param {Slice} slice
 * @returns {FigureSpec}
 */
export function createHeatMapFigure({
  seriesDimension,
  rows,
  metric,
  unit,
  hasPartialCells,
  tickFormat,
  title,
  xaxis,
}) {
  if (!seriesDimension) throw new Error("a heat map requires a slice with a seriesDimension");
  const cells = rows.flatMap((row, y) => row.map((cell, x) => ({ ...cell, x, y })));
  const measuredCells = cells.flatMap(({ mean, ...cell }) => (mean == null ? [] : { ...cell, mean }));
  const emptyCells = cells.filter((cell) => cell.mean == null);
  const means = measuredCells.map((cell) => cell.mean);
  const [zmin, zmax] = [getMin(means), getMax(means)];
  /** @type {HeatmapTrace} */
  const mapTrace = {
    type: "heatmap",
    colorscale: BLUE_COLOR_SCALE,
    xgap: 2,
    ygap: 2,
    hoverinfo: "text",
    showscale: zmax > zmin,
    z: rows.map((row) => row.map((cell) => cell.mean)),
    text: rows.map((row) => row.map((cell) => cell.hoverText)),
    colorbar: {
      title: { text: escapeLabel(metric), side: "right" },
      thickness: 12,
      outlinewidth: 0,
      ...tickFormat,
    },
    ...(means.length && { zmin, zmax: zmax > zmin ? zmax : zmin + 1 }),
  };
  const columnCount = rows[0].length;
  const hasValueLabels = columnCount <= MAX_LABELED_COLUMNS && rows.length <= MAX_LABELED_ROWS;
  const isNarrow = columnCount > MAX_WIDE_COLUMNS;
  const omitsPercentSign = unit === "fraction" && isNarrow;
  let formatValue = unit === "fraction_difference" ? formatSignedPoints : getFormatter(unit);
  if (omitsPercentSign) formatValue = formatCompactPercent;
  /** @type {ScatterTrace} */
  const valueTrace = {
    ...createOverlayTrace("values", measuredCells),
    mode: "text",
    text: measuredCells.map((cell) => escapeLabel(formatValue(cell.mean)) + (cell.isPartial ? "*" : "")),
    textfont: {
      size: isNarrow ? 10 : 12,
      color: means.map((mean) => (mean - zmin > 0.55 * (zmax - zmin) ? "white" : COLORS.black)),
    },
    showlegend: false,
  };
  const statusTraces = getUnique(emptyCells.map((cell) => cell.unfinishedStatuses)).map((status) => {
    const statusCells = emptyCells.filter((cell) => cell.unfinishedStatuses === status);
    return createStatusTrace(status, statusCells);
  });
  const plotHeight = Math.min(48 * Math.max(rows.length, 3), Math.max(480, 22 * Math.min(rows.length, 40)));
  return {
    traces: [mapTrace, ...(hasValueLabels ? [valueTrace] : []), ...statusTraces],
    layout: {
      height: (isNarrow ? 200 : 140) + plotHeight,
      title,
      xaxis: { ...xaxis, ...(isNarrow && { tickangle: -40 }) },
      yaxis: createCategoryAxis(seriesDimension.name, seriesDimension.labels, { reversed: true }),
      showlegend: statusTraces.length > 0,
    },
    caption:
      `The mean of ${metric}${hasValueLabels && omitsPercentSign ? ", in percent" : ""}. ` +
      "The colors span only the values shown, however close they are." +
      (hasPartialCells && hasValueLabels ? " A star marks a mean that lacks some of its seeds." : "") +
      (emptyCells.some((cell) => cell.unfinishedStatuses)
        ? " Hover over a marked cell for why it has no value."
        : ""),
  };
}

/** `formatPercent` for a narrow cell: only 0 gives 0.0, and only 1 gives 100.0. @param {number} fraction */
function formatCompactPercent(fraction) {
  return formatPercent(fraction).replace("under ", "<").replace("over ", ">").replace("%", "");
}

/**
 * Returns a trace to draw over `cells`, which keep their own hover text.
 * @param {string} name
 * @param {{x: number, y: number}[]} cells
 * @returns {ScatterTrace}
 */
function createOverlayTrace(name, cells) {
  return { name, x: cells.map((cell) => cell.x), y: cells.map((cell) => cell.y), hoverinfo: "skip" };
}

/**
 * @param {string} status Empty if the runs of `cells` finished and the metric does not apply to them.
 * @param {{x: number, y: number}[]} cells
 * @returns {ScatterTrace}
 */
function createStatusTrace(status, cells) {
  const { symbol, color } = STATUS_STYLES[status] ?? STATUS_STYLES.error;
  const marker = status
    ? { symbol, size: 9, line: { color, width: 2 } }
    : { size: 4, color: COLORS.lightGray };
  return { ...createOverlayTrace(escapeLabel(status || "not measured"), cells), mode: "markers", marker };
}
