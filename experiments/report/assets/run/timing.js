// The Time section: the duration of each phase, and the stragglers.

import { createAxis, createCategoryAxis } from "#report/common/axes.js";
import { appendSection } from "#report/common/dom.js";
import { appendFigure, createSpanTrace } from "#report/common/figure.js";
import { escapeLabel, formatPercent } from "#report/common/format.js";
import { COLORS } from "#report/common/palette.js";
import { annotateFigure } from "#report/run/annotations.js";

/** @import { Annotation } from "#report/run/annotations.js" */
/** @import { Phase, Run } from "./types.js" */

/** @type {[Phase, string][]} */
export const PHASE_COLORS = [
  ["distribution", COLORS.skyBlue],
  ["training", COLORS.blue],
  ["upload", COLORS.orange],
  ["waiting", COLORS.lightGray],
  ["agreement", COLORS.green],
];

/** With more rounds, bars would be thinner than their gaps, and slow to draw. */
const MAX_ROUNDS_AS_BARS = 150;
const MAX_STRAGGLERS = 10;

/**
 * @param {Run} run
 * @param {Annotation[]} annotations
 */
export function renderTimingSection(run, annotations) {
  const section = appendSection("time", "Time");
  renderPhaseDurations(run, annotations, section);
  renderStragglers(run, section);
}

/**
 * @param {Run} run
 * @param {Annotation[]} annotations
 * @param {Element} section
 */
function renderPhaseDurations(run, annotations, section) {
  /** @param {Phase | "round"} phase */
  const sumSeconds = (phase) => run.rounds.reduce((sum, row) => sum + row[`${phase}_seconds`], 0);
  /** @type {Plotly.Data[]} */
  const traces = PHASE_COLORS.map(([phase, color]) => ({
    name: `${phase} (${formatPercent(sumSeconds(phase) / sumSeconds("round"))})`,
    x: run.rounds.map((row) => row.round),
    y: run.rounds.map((row) => row[`${phase}_seconds`]),
    hovertemplate: `round %{x}, ${phase}: %{y:.4~g} s<extra></extra>`,
    ...(run.rounds.length > MAX_ROUNDS_AS_BARS
      ? { stackgroup: "phases", mode: "lines", fillcolor: color, line: { color, width: 0, shape: "hvh" } }
      : { type: "bar", marker: { color } }),
  }));
  const drawFigure = appendFigure(section, "time-split", "Where each round's time went");
  drawFigure(
    annotateFigure(run, annotations, "round", {
      traces,
      layout: { barmode: "stack", yaxis: createAxis("simulated seconds") },
      caption:
        "Along the path of the last update to get into the block: the model reaches its trainer, it trains, it " +
        "uploads, the aggregator waits, and the committee agrees. Time lost to a failed attempt lies in " +
        "whichever phase it held up. The legend gives each phase's share of all committed rounds.",
    }),
  );
}

/**
 * @param {Run} run
 * @param {Element} section
 */
function renderStragglers(run, section) {
  const stragglers = run.nodes.filter((node) => node.waited_for).sort((a, b) => b.waited_for - a.waited_for);
  const topStragglers = stragglers.slice(0, MAX_STRAGGLERS);
  const names = topStragglers.map((node) => node.name);
  const spans = topStragglers.map((node, row) => ({
    row,
    start: 0,
    end: node.waited_for,
    hoverText: `${escapeLabel(node.name)}: ${node.waited_for} rounds`,
  }));
  const drawFigure = appendFigure(section, "waited-for", "Who was waited for");
  drawFigure({
    traces: [createSpanTrace("rounds", COLORS.blue, spans)],
    layout: {
      height: 70 + 22 * Math.max(topStragglers.length, 2),
      margin: { l: 60, r: 20, t: 10, b: 44 },
      showlegend: false,
      xaxis: createAxis("rounds", topStragglers[0].waited_for < 12 ? { dtick: 1 } : {}),
      yaxis: createCategoryAxis("node", names, { reversed: true }),
    },
    caption:
      "Each round names one node: an aggregator that failed, else a trainer that never delivered, else the last " +
      "that did." +
      (stragglers.length > MAX_STRAGGLERS
        ? ` These are the top ${MAX_STRAGGLERS} of ${stragglers.length}.`
        : ""),
  });
}
