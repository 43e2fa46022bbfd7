// Plotly axes.

import { createRange, getMax, getMin } from "#report/common/arrays.js";
import { escapeLabel, formatLabels } from "#report/common/format.js";

/** @typedef {(range: number[]) => {tickvals: number[], ticktext: string[]}} TickGenerator */
/** @typedef {Plotly.LayoutAxis & {getTicks?: TickGenerator}} Axis */

const MAX_TICK_LABEL_LENGTH = 34;

/**
 * @param {string} title
 * @param {Axis} [overrides]
 * @returns {Axis}
 */
export function createAxis(title, overrides) {
  return {
    title: { text: escapeLabel(title), standoff: 8 },
    automargin: true,
    zeroline: false,
    gridcolor: "#edf0f3",
    ticks: "",
    ticklabelstandoff: 4,
    ...overrides,
  };
}

/**
 * Returns a numeric axis with `labels` at 0, 1, 2 and so on, so that plotly never parses a label as a
 * number or a date.
 * @param {string} title
 * @param {string[]} labels
 */
export function createCategoryAxis(title, labels, { reversed = false, maxTickCount = 40 } = {}) {
  /** @type {TickGenerator} */
  const getTicks = (visibleRange) => {
    const [min, max] = [getMin(visibleRange), getMax(visibleRange)];
    const visibleIndices = createRange(labels.length).filter((index) => index >= min && index <= max);
    const stride = Math.ceil(visibleIndices.length / maxTickCount);
    const tickvals = visibleIndices.filter((_, index) => index % stride === 0);
    const tickLabels = tickvals.map((index) => labels[index]);
    return { tickvals, ticktext: formatLabels(tickLabels, MAX_TICK_LABEL_LENGTH) };
  };
  /** @type {[number, number]} */
  const range = reversed ? [labels.length - 0.5, -0.5] : [-0.5, labels.length - 0.5];
  return createAxis(title, {
    ...getTicks(range),
    ...(labels.length > maxTickCount && { getTicks }),
    showgrid: false,
    range,
  });
}

/**
 * Recomputes the ticks of each category axis that has more labels than fit, for its zoomed range.
 * @param {Plotly.PlotlyHTMLElement} plot
 */
export function updateCategoryTicks(plot) {
  for (const axisName of /** @type {const} */ (["xaxis", "yaxis"])) {
    /** @type {Axis} */
    const axis = plot.layout[axisName] ?? {};
    const ticks = axis.getTicks?.(/** @type {number[]} */ (axis.range));
    if (!ticks || String(ticks.tickvals) === String(axis.tickvals)) continue;
    /** @type {Record<string, any>} */
    const update = {
      [`${axisName}.tickvals`]: ticks.tickvals,
      [`${axisName}.ticktext`]: ticks.ticktext,
    };
    Plotly.relayout(plot, update);
  }
}
