// Attacks, faults and defense activity, drawn in lanes above a figure whose x axis is rounds or time.

import { getUnique, groupConsecutive } from "#report/common/arrays.js";
import { createAxis, createCategoryAxis } from "#report/common/axes.js";
import { createSpanTrace } from "#report/common/figure.js";
import { escapeLabel, formatSeconds } from "#report/common/format.js";
import { COLORS } from "#report/common/palette.js";
import { formatNodeList, getRoundEnd, getRoundStart, overlapsRound } from "#report/run/queries.js";

/** @import { FigureSpec } from "#report/common/figure.js" */
/** @import { RoundRow, Run } from "./types.js" */

/**
 * @typedef {object} Annotation
 * @property {string} lane
 * @property {string} color
 * @property {string} text
 * @property {[number, number] | null} round Its extent on an axis of rounds.
 * @property {[number, number] | null} time Its extent on an axis of simulated seconds.
 */

const LANE_HEIGHT_PX = 18;
const PLOT_HEIGHT_PX = 270;

/** @type {(first: number, last: number) => string} */
export const formatRoundRange = (first, last) =>
  first === last ? `round ${first}` : `rounds ${first} to ${last}`;

/**
 * @param {Run} run
 * @returns {Annotation[]}
 */
export function createAnnotations(run) {
  /** @type {(lane: string, color: string, predicate: (row: RoundRow) => boolean) => Annotation[]} */
  const annotateMatchingRounds = (lane, color, predicate) =>
    annotateRoundRanges(
      run,
      lane,
      color,
      groupConsecutive(run.rounds.filter(predicate).map((row) => row.round)),
    );
  return [
    ...run.attacks.flatMap(({ kind, nodes, round_ranges }) =>
      annotateRoundRanges(
        run,
        `attack: ${kind}`,
        COLORS.vermilion,
        round_ranges,
        ` by ${formatNodeList(run, nodes)}`,
      ),
    ),
    ...run.faults.map((fault) => annotateFault(run, fault)),
    ...annotateMatchingRounds("model tampered", COLORS.vermilion, (row) => row.tampered),
    ...annotateMatchingRounds("failed attempt", COLORS.gray, (row) => row.attempts > 1),
    ...annotateMatchingRounds("defense acted", COLORS.green, (row) => row.defense_active),
  ];
}

/**
 * Clips `roundRanges` to the committed rounds.
 * @param {Run} run
 * @param {string} lane
 * @param {string} color
 * @param {[number, number][]} roundRanges
 * @returns {Annotation[]}
 */
function annotateRoundRanges(run, lane, color, roundRanges, textSuffix = "") {
  return roundRanges
    .map(([first, last]) => [first, Math.min(last, run.rounds.length)])
    .filter(([first, last]) => first <= last)
    .map(([first, last]) => ({
      lane,
      color,
      text: `${lane}${textSuffix}, ${formatRoundRange(first, last)}`,
      round: [first - 0.5, last + 0.5],
      time: [getRoundStart(run, first), getRoundEnd(run, last)],
    }));
}

/**
 * @param {Run} run
 * @param {Run["faults"][number]} fault
 * @returns {Annotation}
 */
function annotateFault(run, fault) {
  const runEnd = run.summary.simulated_seconds;
  const rounds = run.rounds.map((row) => row.round).filter((round) => overlapsRound(run, fault, round));
  const period = `from ${formatSeconds(fault.start)} ${fault.end == null ? "on" : `to ${formatSeconds(fault.end)}`}`;
  return {
    lane: `fault: ${fault.kind}`,
    color: COLORS.purple,
    text: `${fault.kind}${fault.nodes ? ` of ${formatNodeList(run, fault.nodes)}` : ""}, ${period}`,
    round: rounds.length ? [rounds[0] - 0.5, rounds[rounds.length - 1] + 0.5] : null,
    time: fault.start < runEnd ? [fault.start, Math.min(fault.end ?? runEnd, runEnd)] : null,
  };
}

/** @param {Run} run */
export function createRoundAxis(run) {
  const roundCount = run.rounds.length;
  return createAxis("round", {
    range: [0.5, roundCount + 0.5],
    showgrid: false,
    ...(roundCount < 12 && { dtick: 1 }),
  });
}

/**
 * Returns the figure with an x axis of `axisKind`, and with `annotations` in lanes above its plot area.
 * @param {Run} run
 * @param {Annotation[]} annotations
 * @param {"round" | "time"} axisKind
 * @param {FigureSpec} figure
 * @returns {FigureSpec}
 */
export function annotateFigure(run, annotations, axisKind, { traces, layout, caption }) {
  const xaxis =
    axisKind === "round"
      ? createRoundAxis(run)
      : createAxis("simulated time (s)", { range: [0, 1.01 * run.summary.simulated_seconds] });
  const visibleAnnotations = annotations.filter((annotation) => annotation[axisKind]);
  const lanes = getUnique(visibleAnnotations.map((annotation) => annotation.lane));
  if (!lanes.length) return { traces, layout: { ...layout, xaxis }, caption };
  const spans = annotations.flatMap(({ lane, text, [axisKind]: extent }) =>
    extent
      ? { row: lanes.indexOf(lane), start: extent[0], end: extent[1], hoverText: escapeLabel(text) }
      : [],
  );
  const color = visibleAnnotations.map((annotation) => annotation.color);
  const marker = { color, line: { color, width: 1 } }; // the outline keeps 1 round of 1,000 visible
  const lanesHeight = LANE_HEIGHT_PX * lanes.length;
  const plotFraction = PLOT_HEIGHT_PX / (PLOT_HEIGHT_PX + lanesHeight);
  return {
    traces: [
      ...traces,
      createSpanTrace("annotations", color, spans, { marker, yaxis: "y2", width: 0.55, showlegend: false }),
    ],
    layout: {
      ...layout,
      xaxis,
      height: 80 + PLOT_HEIGHT_PX + lanesHeight,
      yaxis: { ...layout.yaxis, domain: [0, plotFraction - 0.03] },
      yaxis2: {
        ...createCategoryAxis("", lanes, { reversed: true }),
        domain: [plotFraction, 1],
        fixedrange: true,
      },
    },
    caption,
  };
}
