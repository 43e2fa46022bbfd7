// The Comparison section: a line chart and heat maps of the selected slice.

import { createRange } from "#report/common/arrays.js";
import { createAxis } from "#report/common/axes.js";
import { createSelect } from "#report/common/controls.js";
import { appendSection, createElement } from "#report/common/dom.js";
import { appendFigure, createErrorBars } from "#report/common/figure.js";
import { escapeLabel, formatLabels } from "#report/common/format.js";
import { getSeriesStyle } from "#report/common/palette.js";
import { createHeatMapFigure } from "#report/sweep/heat-map.js";
import { createSlice, getFixedDimensionIndices } from "#report/sweep/slice.js";

/** @import { FigureSpec, ScatterTrace } from "#report/common/figure.js" */
/** @import { Grid } from "#report/sweep/grid.js" */
/** @import { Selection, Slice } from "#report/sweep/slice.js" */

/**
 * @param {Grid} grid
 * @param {string} defaultMetric
 */
export function renderComparisonSection(grid, defaultMetric) {
  const section = appendSection("comparison", "Comparison");
  const toolbar = section.appendChild(createElement("div", { className: "toolbar controls sticky" }));
  const selection = createDefaultSelection(grid, defaultMetric);
  const hasHeatMap = grid.dimensions.length > 1;
  const [lineContainer, mapContainer, accuracyContainer] = createRange(3).map(() => createElement("div"));
  // Two categorical dimensions give no connected lines, so the heat map comes first.
  const isCategorical =
    hasHeatMap &&
    [selection.xIndex, selection.seriesIndex]
      .map((index) => grid.dimensions[index])
      .every(({ values, isNumeric }) => values.length > 1 && !isNumeric);
  if (isCategorical) section.append(mapContainer, accuracyContainer, lineContainer);
  else section.append(lineContainer, mapContainer, accuracyContainer);
  const drawLines = appendFigure(lineContainer, "lines", "Means across seeds");
  const drawMap = hasHeatMap && appendFigure(mapContainer, "heat-map", "Heat map");
  const drawAccuracyMap =
    hasHeatMap && appendFigure(accuracyContainer, "accuracy-map", "Accuracy in the same runs");

  /** @param {Partial<Selection>} changes */
  function updateSelection(changes) {
    Object.assign(selection, changes);
    const focusedLabel = document.activeElement?.ariaLabel;
    toolbar.replaceChildren(...createControls(grid, selection, updateSelection));
    [...toolbar.querySelectorAll("select")].find((select) => select.ariaLabel === focusedLabel)?.focus();

    const slice = createSlice(grid, selection);
    drawLines(createLineFigure(slice));
    if (!drawMap || !drawAccuracyMap) return;
    drawMap(createHeatMapFigure(slice));
    // Attack success alone misleads: it can be 0 for a destroyed model, and is null for an untargeted attack.
    accuracyContainer.hidden = !(
      selection.metric.endsWith("attack_success") && grid.metrics.includes("accuracy")
    );
    if (accuracyContainer.hidden) return;
    drawAccuracyMap(createHeatMapFigure(createSlice(grid, { ...selection, metric: "accuracy" })));
  }
  updateSelection({});
}

/**
 * Prefers dimensions that vary among the settings that measured `metric`. Lines need an order, so a
 * numeric dimension takes the x axis if there is one.
 * @param {Grid} grid
 * @param {string} metric
 * @returns {Selection}
 */
function createDefaultSelection(grid, metric) {
  const measuredCoordinates = grid.findMeasuredCoordinates(metric);
  const [firstCoordinates] = measuredCoordinates;
  const priorities = grid.dimensions.map(({ isNumeric }, index) => {
    if (measuredCoordinates.every((coordinates) => coordinates[index] === firstCoordinates[index])) return 0;
    return isNumeric ? 2 : 1;
  });
  const [xIndex, seriesIndex] = createRange(priorities.length).sort((a, b) => priorities[b] - priorities[a]);
  return { metric, xIndex, seriesIndex, fixedCoordinates: firstCoordinates };
}

/**
 * Selecting the other axis's dimension swaps the two axes.
 * @param {Grid} grid
 * @param {Selection} selection
 * @param {(changes: Partial<Selection>) => void} onChange
 */
function createControls(grid, selection, onChange) {
  const { metric, xIndex, seriesIndex, fixedCoordinates } = selection;
  const { metrics, dimensions } = grid;
  const names = dimensions.map((dimension) => dimension.name);
  const controls = [
    createSelect("Field", metrics, metrics.indexOf(metric), (index) => onChange({ metric: metrics[index] })),
  ];
  if (dimensions.length > 1) {
    controls.push(
      createSelect("Along", names, xIndex, (index) =>
        onChange({ xIndex: index, seriesIndex: index === seriesIndex ? xIndex : seriesIndex }),
      ),
      createSelect("For each", names, seriesIndex, (index) =>
        onChange({ seriesIndex: index, xIndex: index === xIndex ? seriesIndex : xIndex }),
      ),
    );
  }
  for (const index of getFixedDimensionIndices(grid, selection)) {
    controls.push(
      createSelect(
        `Hold ${names[index]} at`,
        dimensions[index].labels,
        fixedCoordinates[index],
        (valueIndex) => onChange({ fixedCoordinates: fixedCoordinates.with(index, valueIndex) }),
      ),
    );
  }
  return controls;
}

/**
 * @param {Slice} slice
 * @returns {FigureSpec}
 */
function createLineFigure({
  xDimension,
  seriesDimension,
  rows,
  metric,
  hasPartialCells,
  tickFormat,
  title,
  xaxis,
}) {
  const seriesNames = formatLabels(seriesDimension?.labels ?? [""], 44);
  /** @type {ScatterTrace[]} */
  const traces = rows.map((cells, row) => {
    const xOffset = (row - (rows.length - 1) / 2) * Math.min(0.05, 0.4 / rows.length); // separates error bars
    const { color, symbol, openSymbol } = getSeriesStyle(row);
    return {
      name: seriesNames[row],
      mode: xDimension.isNumeric ? "lines+markers" : "markers",
      x: cells.map((_, column) => column + xOffset),
      y: cells.map((cell) => cell.mean),
      error_y: createErrorBars(cells),
      line: { color },
      marker: { size: 9, symbol: cells.map((cell) => (cell.isPartial ? openSymbol : symbol)) },
      hovertext: cells.map((cell) => cell.hoverText),
      hoverinfo: "text",
    };
  });
  return {
    traces,
    layout: {
      height: 420,
      title,
      xaxis,
      yaxis: createAxis(metric, tickFormat),
      legend: { title: { text: escapeLabel(seriesDimension?.name ?? "") } },
      showlegend: Boolean(seriesDimension),
    },
    caption:
      "Only runs that finished are averaged. Bars are 95% t intervals across seeds; one run has none. Values " +
      "are evenly spaced in the file's order." +
      (hasPartialCells ? " A hollow mark lacks some of its seeds, which may bias it." : ""),
  };
}
