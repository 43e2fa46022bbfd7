// A scatter plot of one metric against another, with a marker for each setting of a sweep.

import { createRange, getMax, getMin } from "#report/common/arrays.js";
import { createAxis } from "#report/common/axes.js";
import { createSelect } from "#report/common/controls.js";
import { appendSection, createElement } from "#report/common/dom.js";
import { appendFigure, createErrorBars } from "#report/common/figure.js";
import { escapeLabel, formatLabels, truncateMiddle } from "#report/common/format.js";
import { COLORS, getSeriesStyle } from "#report/common/palette.js";
import { getAttackName } from "#report/sweep/grid.js";
import { computeLabelPositions } from "#report/sweep/label-placement.js";

/** @import { FigureSpec, ScatterTrace } from "#report/common/figure.js" */
/** @import { Grid } from "#report/sweep/grid.js" */
/** @import { MeanEstimate, Sweep } from "./types.js" */

/** @typedef {{xMetric: string, yMetric: string, colorDimensionIndex: number}} ScatterSelection */
/**
 * @typedef {object} Marker
 * @property {MeanEstimate} x
 * @property {MeanEstimate} y
 * @property {boolean} isPartial Whether a mean lacks some of its seeds.
 * @property {number[]} coordinates
 * @property {string} hoverText
 * @property {string} label
 */
/** @typedef {{name: string, markers: Marker[]}} Series */

const FIGURE_HEIGHT_PX = 520;
const MAX_LABEL_LENGTH = 44;

/**
 * @param {Grid} grid
 * @param {Sweep} sweep
 */
export function renderScatterSection(grid, sweep) {
  if (!sweep.scatter_metrics) return;
  const section = appendSection("trade-off", "One result against another");
  const metrics = [...(sweep.leakage_metrics.length > 1 ? [sweep.all_leakage_metric] : []), ...grid.metrics];
  const dimensionNames = grid.dimensions.map((dimension) => dimension.name);
  const [xMetric, yMetric] = sweep.scatter_metrics;
  const selection = { xMetric, yMetric, colorDimensionIndex: 0 };
  /** @type {(label: string, key: "xMetric" | "yMetric") => HTMLElement} */
  const createMetricSelect = (label, key) =>
    createSelect(label, metrics, metrics.indexOf(selection[key]), (index) =>
      updateSelection({ [key]: metrics[index] }),
    );
  const colorSelect = createSelect("Color by", dimensionNames, 0, (index) =>
    updateSelection({ colorDimensionIndex: index }),
  );
  const controls = [
    createMetricSelect("Up", "yMetric"),
    createMetricSelect("Across", "xMetric"),
    colorSelect,
  ];
  section.append(createElement("div", { className: "toolbar controls" }, controls));
  const drawFigure = appendFigure(section, "scatter", "Each setting's means");

  /** @param {Partial<ScatterSelection>} changes */
  function updateSelection(changes) {
    Object.assign(selection, changes);
    const isColoredByAttack = [selection.xMetric, selection.yMetric].includes(sweep.all_leakage_metric);
    colorSelect.hidden = isColoredByAttack || dimensionNames.length < 2;
    const series = isColoredByAttack
      ? groupByAttack(grid, sweep, selection)
      : groupByDimension(grid, selection);
    assignLabels(grid, series, isColoredByAttack ? null : selection.colorDimensionIndex);
    const legendTitle = isColoredByAttack ? "attack" : dimensionNames[selection.colorDimensionIndex];
    drawFigure(createScatterFigure(grid, selection, series, legendTitle, section.clientWidth));
  }
  updateSelection({});
}

/**
 * Returns a marker for each setting that measured both metrics.
 * @param {Grid} grid
 * @param {string} xMetric
 * @param {string} yMetric
 * @returns {Marker[]}
 */
function createMarkers(grid, xMetric, yMetric) {
  return grid.means.flatMap((row) => {
    const [x, y] = [row.estimates[xMetric], row.estimates[yMetric]];
    if (!x || !y) return [];
    const coordinates = grid.getCoordinates(row);
    const runCount = grid.getCell(coordinates).points.length;
    const measuredCount = Math.min(x.count, y.count);
    const hoverLines = [
      ...grid.dimensions.map(({ name, getValue }) => `${name} = ${getValue(row)}`),
      `${yMetric}: ${grid.formatEstimate(yMetric, y)}`,
      `${xMetric}: ${grid.formatEstimate(xMetric, x)}`,
      `from ${measuredCount} of ${runCount} runs`,
    ];
    const hoverText = hoverLines.map(escapeLabel).join("<br>");
    return { x, y, isPartial: measuredCount < runCount, coordinates, hoverText, label: "" };
  });
}

/** @type {(grid: Grid, selection: ScatterSelection) => Series[]} */
function groupByDimension(grid, { xMetric, yMetric, colorDimensionIndex }) {
  const markers = createMarkers(grid, xMetric, yMetric);
  return grid.dimensions[colorDimensionIndex].labels.map((name, valueIndex) => ({
    name,
    markers: markers.filter((marker) => marker.coordinates[colorDimensionIndex] === valueIndex),
  }));
}

/** @type {(grid: Grid, sweep: Sweep, selection: ScatterSelection) => Series[]} */
function groupByAttack(grid, sweep, selection) {
  return sweep.leakage_metrics.map((leakageMetric) => {
    const [xMetric, yMetric] = [selection.xMetric, selection.yMetric].map((metric) =>
      metric === sweep.all_leakage_metric ? leakageMetric : metric,
    );
    return { name: getAttackName(leakageMetric), markers: createMarkers(grid, xMetric, yMetric) };
  });
}

/**
 * Labels the highest marker of each setting with the dimensions that vary. The color dimension is omitted
 * unless it is the only one that varies.
 * @param {Grid} grid
 * @param {Series[]} series
 * @param {number | null} colorDimensionIndex
 */
function assignLabels(grid, series, colorDimensionIndex) {
  const markers = series.flatMap(({ markers }) => markers);
  const varyingIndices = createRange(grid.dimensions.length).filter((index) =>
    markers.some((marker) => marker.coordinates[index] !== markers[0].coordinates[index]),
  );
  const labelIndices = varyingIndices.filter(
    (index) => varyingIndices.length === 1 || index !== colorDimensionIndex,
  );
  const labeledSettings = new Set();
  for (const marker of markers.sort((a, b) => b.y.mean - a.y.mean || b.x.mean - a.x.mean)) {
    if (labeledSettings.has(String(marker.coordinates))) continue;
    labeledSettings.add(String(marker.coordinates));
    const parts = labelIndices.map((index) => {
      const { name, labels, isNumeric } = grid.dimensions[index];
      const valueLabel = labels[marker.coordinates[index]];
      return isNumeric ? `${name.split(".").at(-1)} ${valueLabel}` : valueLabel;
    });
    marker.label = truncateMiddle(parts.join(", "), MAX_LABEL_LENGTH);
  }
}

/**
 * Returns a range that contains every mean and interval, with a margin for labels.
 * @param {MeanEstimate[]} estimates
 * @returns {[number, number]}
 */
function computeAxisRange(estimates) {
  const bounds = estimates.flatMap(({ mean, low, high }) => [low ?? mean, high ?? mean]);
  const [min, max] = [getMin(bounds), getMax(bounds)];
  const margin = 0.08 * (max - min || Math.abs(max) || 1);
  return [min - margin, max + margin];
}

/** @type {(value: number, range: [number, number]) => number} */
const normalizeToRange = (value, [min, max]) => (value - min) / (max - min);

/**
 * @param {Grid} grid
 * @param {ScatterSelection} selection
 * @param {Series[]} series
 * @param {string} legendTitle
 * @param {number} figureWidth In pixels.
 * @returns {FigureSpec}
 */
function createScatterFigure(grid, { xMetric, yMetric }, series, legendTitle, figureWidth) {
  const allMarkers = series.flatMap(({ markers }) => markers);
  if (!allMarkers.length) return { traces: [], layout: {}, caption: "No setting measured both of these." };
  const xRange = computeAxisRange(allMarkers.map((marker) => marker.x));
  const yRange = computeAxisRange(allMarkers.map((marker) => marker.y));
  const [plotWidth, plotHeight] = [figureWidth - 90, FIGURE_HEIGHT_PX - 130];
  const pixelMarkers = allMarkers.map(({ x, y, label }) => ({
    x: plotWidth * normalizeToRange(x.mean, xRange),
    y: plotHeight * normalizeToRange(y.mean, yRange),
    label,
  }));
  const labelPositions = new Map(
    computeLabelPositions(pixelMarkers, plotWidth).map((position, index) => [allMarkers[index], position]),
  );
  const seriesNames = formatLabels(
    series.map(({ name }) => name),
    MAX_LABEL_LENGTH,
  );
  /** @type {ScatterTrace[]} */
  const traces = series.map(({ markers }, index) => {
    const { color, symbol, openSymbol } = getSeriesStyle(index);
    return {
      name: seriesNames[index],
      mode: "markers+text",
      x: markers.map((marker) => marker.x.mean),
      y: markers.map((marker) => marker.y.mean),
      error_x: { ...createErrorBars(markers.map((marker) => marker.x)), color: `${color}66` },
      error_y: { ...createErrorBars(markers.map((marker) => marker.y)), color: `${color}66` },
      marker: { color, size: 9, symbol: markers.map((marker) => (marker.isPartial ? openSymbol : symbol)) },
      text: markers.map((marker) => (labelPositions.get(marker) ? escapeLabel(marker.label) : "")),
      textposition: markers.map((marker) => labelPositions.get(marker) ?? "middle right"),
      textfont: { size: 11 },
      hovertext: markers.map((marker) => marker.hoverText),
      hoverinfo: "text",
    };
  });
  /** @param {string} metric */
  const isLeakage = (metric) => grid.units[metric] === "fraction_difference";
  /** @type {(metric: string, range: [number, number]) => Plotly.LayoutAxis} */
  const createMetricAxis = (metric, range) =>
    createAxis(metric, {
      ...grid.getTickFormat(metric),
      range,
      zeroline: isLeakage(metric),
      zerolinecolor: COLORS.gray,
    });
  return {
    traces: traces.filter((trace) => trace.x?.length),
    layout: {
      height: FIGURE_HEIGHT_PX,
      xaxis: createMetricAxis(xMetric, xRange),
      yaxis: createMetricAxis(yMetric, yRange),
      legend: { title: { text: escapeLabel(legendTitle) }, orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    },
    caption:
      "A mark for each setting that measured both, named where there is room. Bars are 95% t intervals across " +
      "seeds; one run has none." +
      (allMarkers.some((marker) => marker.isPartial) ? " A hollow mark lacks some of its seeds." : "") +
      ([xMetric, yMetric].some(isLeakage)
        ? " Leakage is a membership attack's accuracy less that of its control."
        : ""),
  };
}
