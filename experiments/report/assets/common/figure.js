// Figures with a common style and SVG export. No trace uses WebGL, so exports stay vector graphics.

import { updateCategoryTicks } from "#report/common/axes.js";
import { createCaption, createElement } from "#report/common/dom.js";
import { COLORS } from "#report/common/palette.js";

/** @typedef {Partial<Plotly.ScatterData>} ScatterTrace */
/** @typedef {Partial<Plotly.BarData>} BarTrace */
/** @typedef {Partial<Plotly.HeatmapData>} HeatmapTrace */
/** @typedef {{traces: Plotly.Data[], layout: Partial<Plotly.Layout>, caption: string}} FigureSpec */
/** @typedef {{mean: number | null, low?: number | null, high?: number | null}} Estimate */
/** @typedef {{row: number, start: number, end: number, hoverText: string}} Span `hoverText` is escaped. */

export const HOVER_TEXT_ONLY = /** @type {const} */ ({ hoverinfo: "text", textposition: "none" });

/**
 * Appends an empty figure to `parent`, and returns a function that draws it. With no traces, only the
 * title and the caption are visible.
 * @param {Element} parent
 * @param {string} id Also the filename of the export.
 * @param {string} title
 * @param {...Element} controls
 * @returns {(spec: FigureSpec) => void}
 */
export function appendFigure(parent, id, title, ...controls) {
  // `Plotly.react` adds the members of PlotlyHTMLElement.
  const plot = /** @type {HTMLDivElement & Plotly.PlotlyHTMLElement} */ (createElement("div", { id }));
  const captionElement = createCaption("");
  const downloadSvg = () =>
    Plotly.downloadImage(plot, { format: "svg", filename: id, width: null, height: null });
  const saveButton = createElement("button", { onclick: downloadSvg }, "Save SVG");
  const toolbar = createElement(
    "div",
    { className: "toolbar" },
    createElement("h3", {}, title),
    controls,
    saveButton,
  );
  parent.append(createElement("figure", {}, toolbar, captionElement, plot));
  return ({ traces, layout, caption }) => {
    captionElement.textContent = caption;
    plot.hidden = saveButton.hidden = !traces.length;
    if (plot.hidden) return;
    plot.style.height = `${layout.height ?? 340}px`;
    /** @type {Partial<Plotly.Layout>} */
    const defaultLayout = {
      font: { family: "Helvetica, Arial, sans-serif", size: 12, color: COLORS.black },
      margin: { l: 60, r: 20, t: 36, b: 44 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      hovermode: "closest",
      hoverlabel: { namelength: -1 },
      showlegend: true,
    };
    const isFirstDraw = !plot.data;
    Plotly.react(
      plot,
      traces,
      { ...defaultLayout, ...layout },
      { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]] },
    );
    if (isFirstDraw) plot.on("plotly_relayout", () => updateCategoryTicks(plot));
  };
}

/** Returns the height in pixels of a figure with `rowCount` rows. @param {number} rowCount */
export const computeFigureHeight = (rowCount) => 120 + Math.min(560, Math.max(100, 18 * rowCount));

/** An estimate without an interval has no error bar. @param {Estimate[]} estimates */
export function createErrorBars(estimates) {
  /** @param {"low" | "high"} bound */
  const getDistances = (bound) =>
    estimates.map(({ mean, [bound]: limit }) =>
      limit == null || mean == null ? null : Math.abs(limit - mean),
    );
  return { array: getDistances("high"), arrayminus: getDistances("low"), thickness: 1.2, width: 3 };
}

/**
 * Returns a trace with one horizontal bar for each of `spans`.
 * @param {string} name
 * @param {string | string[]} color
 * @param {Span[]} spans
 * @param {BarTrace} [overrides]
 * @returns {BarTrace}
 */
export function createSpanTrace(name, color, spans, overrides) {
  return {
    type: "bar",
    orientation: "h",
    name,
    marker: { color },
    width: 0.7,
    ...HOVER_TEXT_ONLY,
    y: spans.map((span) => span.row),
    base: spans.map((span) => span.start),
    x: spans.map((span) => span.end - span.start),
    hovertext: spans.map((span) => span.hoverText),
    ...overrides,
  };
}
