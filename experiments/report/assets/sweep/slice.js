// One metric over one or two dimensions of a grid. All other dimensions are fixed, never averaged over.

import { getUnique } from "#report/common/arrays.js";
import { createCategoryAxis } from "#report/common/axes.js";
import { escapeLabel, truncateMiddle } from "#report/common/format.js";

/** @import { Cell, Dimension, Grid } from "#report/sweep/grid.js" */

/**
 * @typedef {object} Selection
 * @property {string} metric
 * @property {number} xIndex The dimension on the x axis.
 * @property {number} seriesIndex The dimension with one series for each value. Undefined in a 1-D grid.
 * @property {number[]} fixedCoordinates The value index of each dimension, used for the other dimensions.
 */
/** @typedef {ReturnType<typeof createSlice>} Slice */

/** @type {(grid: Grid, selection: Selection) => number[]} */
export const getFixedDimensionIndices = (grid, { xIndex, seriesIndex }) =>
  [...grid.dimensions.keys()].filter((index) => index !== xIndex && index !== seriesIndex);

/**
 * @param {Grid} grid
 * @param {Selection} selection
 */
export function createSlice(grid, selection) {
  const { metric, xIndex, seriesIndex, fixedCoordinates } = selection;
  const xDimension = grid.dimensions[xIndex];
  const seriesDimension = /** @type {Dimension | undefined} */ (grid.dimensions[seriesIndex]);
  const rows = (seriesDimension?.values ?? [null]).map((seriesValue, row) =>
    xDimension.values.map((xValue, column) => {
      const coordinates = fixedCoordinates.with(xIndex, column);
      const settingLines = [`${xDimension.name} = ${xValue}`];
      if (seriesDimension) {
        coordinates[seriesIndex] = row;
        settingLines.push(`${seriesDimension.name} = ${seriesValue}`);
      }
      return summarizeCell(grid, grid.getCell(coordinates), metric, settingLines);
    }),
  );
  const fixedSettings = getFixedDimensionIndices(grid, selection).map((index) => {
    const { name, labels } = grid.dimensions[index];
    return `${name} = ${labels[fixedCoordinates[index]]}`;
  });
  return {
    xDimension,
    seriesDimension,
    rows,
    metric,
    unit: grid.units[metric],
    hasPartialCells: rows.flat().some((cell) => cell.isPartial),
    tickFormat: grid.getTickFormat(metric),
    // The fixed values are in the plot's title, so that an exported SVG includes them.
    title: {
      text: fixedSettings.length ? escapeLabel(`Held at ${fixedSettings.join(", ")}`) : "",
      x: 0.5,
      font: { size: 13 },
    },
    xaxis: createCategoryAxis(xDimension.name, xDimension.labels),
  };
}

/**
 * @param {Grid} grid
 * @param {Cell} cell
 * @param {string} metric
 * @param {string[]} settingLines The first lines of the hover text.
 */
function summarizeCell(grid, { points, estimates }, metric, settingLines) {
  const estimate = estimates[metric];
  const { mean = null, low = null, high = null, count = 0 } = estimate ?? {};
  const statuses = points.map((point) => point.status).filter((status) => status !== "finished");
  const reasons = getUnique(points.map((point) => truncateMiddle(point.reason ?? "", 120)));
  const hoverLines = [
    ...settingLines,
    estimate ? grid.formatEstimate(metric, estimate) : "no value",
    `from ${count} of ${points.length} runs`,
    ...getUnique(statuses).map(
      (status) => `${statuses.filter((other) => other === status).length} ${status}`,
    ),
    ...reasons.slice(0, 3).filter(Boolean),
  ];
  return {
    mean,
    low,
    high,
    hoverText: hoverLines.map(escapeLabel).join("<br>"),
    /** Whether the mean lacks some of its seeds. */
    isPartial: mean != null && count < points.length,
    unfinishedStatuses: getUnique(statuses).join(", "),
  };
}
