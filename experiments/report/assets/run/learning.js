// The Learning section: test metrics and divergence over the run.

import { createAxis } from "#report/common/axes.js";
import { appendSection } from "#report/common/dom.js";
import { appendFigure } from "#report/common/figure.js";
import { COLORS } from "#report/common/palette.js";
import { annotateFigure } from "#report/run/annotations.js";

/** @import { ScatterTrace } from "#report/common/figure.js" */
/** @import { Annotation } from "#report/run/annotations.js" */
/** @import { RoundMetric, Run } from "./types.js" */

const MAX_ROUNDS_WITH_MARKERS = 60;

/** @type {{column: RoundMetric, line: {color: string, dash?: "dot" | "dash"}}[]} */
const CURVES = [
  { column: "accuracy", line: { color: COLORS.blue } },
  { column: "balanced_accuracy", line: { color: COLORS.skyBlue, dash: "dot" } },
  { column: "attack_success", line: { color: COLORS.vermilion } },
  { column: "attack_free_success", line: { color: COLORS.gray, dash: "dash" } },
];

const VIEWS = /** @type {const} */ ([
  {
    axisKind: "round",
    xColumn: "round",
    title: "By round",
    caption: "Each committed model, scored on the test set.",
  },
  {
    axisKind: "time",
    xColumn: "committed_at_seconds",
    title: "By simulated time",
    caption: "A model stands until the next one commits.",
  },
]);

/**
 * @param {Run} run
 * @param {Annotation[]} annotations
 */
export function renderLearningSection(run, annotations) {
  const curves = CURVES.filter(({ column }) => run.rounds.some((row) => row[column] != null));
  if (!curves.length) return;
  const section = appendSection("learning", "Learning");
  const attackCaption =
    " Attack success can be high by chance while the model is still poor." +
    (run.summary.attack_free_success == null
      ? ""
      : " Attack-free success is the same trigger's on a twin that nobody poisoned: the gap is the attack's effect.");
  for (const { axisKind, xColumn, title, caption } of VIEWS) {
    /** @type {ScatterTrace[]} */
    const traces = curves.map(({ column, line }) => ({
      ...createRoundTrace(run, run.labels[column], column, {
        ...line,
        shape: axisKind === "time" ? "hv" : "linear",
      }),
      x: run.rounds.map((row) => row[xColumn]),
      marker: { size: 5, symbol: column === "attack_success" ? "diamond" : "circle" },
      zorder: line.dash ? 0 : 1, // a dashed curve often coincides with a solid one
      customdata: run.rounds.map((row) => row.round),
      hovertemplate: "round %{customdata}: %{y:.2%}",
    }));
    const hasAttackCaption = axisKind === "round" && run.summary.attack_success != null;
    const drawFigure = appendFigure(section, `learning-by-${axisKind}`, title);
    drawFigure(
      annotateFigure(run, annotations, axisKind, {
        traces,
        layout: { yaxis: createAxis("share of test samples", { range: [-0.03, 1.03], tickformat: ".0%" }) },
        caption: caption + (hasAttackCaption ? attackCaption : ""),
      }),
    );
  }
  if (run.rounds.some((row) => row.divergence != null)) renderDivergence(run, annotations, section);
}

/**
 * Returns a trace of one column of rounds.csv against the round number.
 * @param {Run} run
 * @param {string} name
 * @param {RoundMetric} column
 * @param {ScatterTrace["line"]} line
 * @returns {ScatterTrace}
 */
export function createRoundTrace(run, name, column, line) {
  return {
    name,
    x: run.rounds.map((row) => row.round),
    y: run.rounds.map((row) => row[column] ?? null),
    mode: run.rounds.length > MAX_ROUNDS_WITH_MARKERS ? "lines" : "lines+markers",
    line,
    marker: { size: 5 },
    hovertemplate: "round %{x}: %{y:.4~g}",
  };
}

/**
 * @param {Run} run
 * @param {Annotation[]} annotations
 * @param {Element} section
 */
function renderDivergence(run, annotations, section) {
  const drawFigure = appendFigure(section, "divergence", "Divergence from the attack-free twin");
  drawFigure(
    annotateFigure(run, annotations, "round", {
      traces: [createRoundTrace(run, "divergence", "divergence", { color: COLORS.vermilion })],
      layout: { showlegend: false, yaxis: createAxis("Euclidean distance", { rangemode: "tozero" }) },
      caption:
        "How far each model's parameters lie from those that the run would have had if its poisoners had been " +
        "honest. Rejecting a poisoned update also moves them apart, as the twin keeps that node's honest one.",
    }),
  );
}
