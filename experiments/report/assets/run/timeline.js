// A Gantt chart of each node's phases in one round.

import { compareNumbers, getUnique } from "#report/common/arrays.js";
import { createAxis, createCategoryAxis } from "#report/common/axes.js";
import { appendFigure, computeFigureHeight, createSpanTrace } from "#report/common/figure.js";
import { escapeLabel, formatSeconds } from "#report/common/format.js";
import { COLORS } from "#report/common/palette.js";
import { getRoundEnd, getRoundStart } from "#report/run/queries.js";
import { PHASE_COLORS } from "#report/run/timing.js";

/** @import { FigureSpec, ScatterTrace, Span } from "#report/common/figure.js" */
/** @import { Run } from "./types.js" */

const SPAN_COLORS = [...PHASE_COLORS, ["not delivered", COLORS.purple]];
const MIN_SPAN_SECONDS = 1e-7;
const MAX_INCIDENT_LINES = 12;

/** @type {Record<string, "solid" | "dash" | "dot">} */
const INCIDENT_DASHES = { attempt: "solid", fault: "dash", recovery: "dot" };

/**
 * Appends the figure to `parent`, and returns a function that draws one round.
 * @param {Run} run
 * @param {Element} parent
 * @returns {(round: number) => void}
 */
export function appendTimeline(run, parent) {
  const drawFigure = appendFigure(parent, "timeline", "Each node's phases");
  return (round) => drawFigure(createTimelineFigure(run, round));
}

/**
 * @param {Run} run
 * @param {number} round
 * @returns {FigureSpec}
 */
function createTimelineFigure(run, round) {
  const roundRow = run.rounds[round - 1];
  const { node: trainerIds, timestamps } = run.updates[round - 1];
  if (!timestamps) {
    const caption =
      `A report of this size keeps timings and diagnostics for one round in ${run.detail_stride}: ` +
      `step to round ${round - ((round - 1) % run.detail_stride)}, or see updates.csv and events.jsonl.`;
    return { traces: [], layout: {}, caption };
  }
  const [roundStart, roundEnd] = [getRoundStart(run, round), getRoundEnd(run, round)];
  const proposedAt = roundEnd - roundRow.agreement_seconds;
  const { committee } = run.commits[round - 1];
  const nodeIds = getUnique([...trainerIds, ...committee]).sort(compareNumbers);
  const rowByNodeId = Object.fromEntries(nodeIds.map((nodeId, row) => [nodeId, row]));
  /** @type {Record<string, Span[]>} */
  const spansByPhase = Object.fromEntries(SPAN_COLORS.map(([phase]) => [phase, []]));

  /**
   * @param {string} phase
   * @param {number} nodeId
   * @param {number | null} start Null if the phase never started.
   * @param {number} end
   */
  function addSpan(phase, nodeId, start, end) {
    if (start == null || end - start < MIN_SPAN_SECONDS) return;
    const hoverText = `${escapeLabel(run.nodes[nodeId].name)}: ${phase}, ${formatSeconds(end - start)}`;
    spansByPhase[phase].push({
      row: rowByNodeId[nodeId],
      start: start - roundStart,
      end: end - roundStart,
      hoverText,
    });
  }
  trainerIds.forEach((nodeId, index) => {
    const startedAt = timestamps.started[index];
    const trainedAt = timestamps.trained[index];
    const receivedAt = timestamps.received[index];
    addSpan(startedAt == null ? "not delivered" : "distribution", nodeId, roundStart, startedAt ?? roundEnd);
    addSpan(trainedAt == null ? "not delivered" : "training", nodeId, startedAt, trainedAt ?? roundEnd);
    addSpan(receivedAt == null ? "not delivered" : "upload", nodeId, trainedAt, receivedAt ?? roundEnd);
    addSpan("waiting", nodeId, receivedAt, proposedAt);
  });
  for (const nodeId of committee) addSpan("agreement", nodeId, proposedAt, roundEnd);

  const phaseTraces = SPAN_COLORS.filter(([phase]) => spansByPhase[phase].length).map(([phase, color]) =>
    createSpanTrace(phase, color, spansByPhase[phase], phase === "agreement" ? { width: 0.35 } : {}),
  );
  const labels = nodeIds.map(
    (nodeId) => run.nodes[nodeId].name + (nodeId === roundRow.aggregator ? " (aggregator)" : ""),
  );
  return {
    traces: [...phaseTraces, ...createIncidentLines(run, roundStart, roundEnd, nodeIds.length)],
    layout: {
      height: computeFigureHeight(nodeIds.length),
      barmode: "overlay",
      xaxis: createAxis(`simulated seconds into round ${round}`, { range: [0, roundRow.round_seconds] }),
      yaxis: createCategoryAxis("node", labels, { reversed: true, maxTickCount: 32 }),
    },
    caption:
      "Trainers and the committee. An upload ends when the block's aggregator has the update. Agreement runs " +
      "from the proposal to the first commit, and is drawn for every seat, whether or not its node voted.",
  };
}

/**
 * Returns a vertical line for each new attempt, fault and recovery in the round.
 * @param {Run} run
 * @param {number} roundStart
 * @param {number} roundEnd
 * @param {number} rowCount
 * @returns {ScatterTrace[]}
 */
function createIncidentLines(run, roundStart, roundEnd, rowCount) {
  const incidents = run.incidents
    .filter(
      ({ event, seconds }) =>
        Object.hasOwn(INCIDENT_DASHES, event) && seconds >= roundStart && seconds < roundEnd,
    )
    .slice(0, MAX_INCIDENT_LINES);
  return getUnique(incidents.map(({ event }) => event)).map((kind) => {
    const offsets = incidents
      .filter(({ event }) => event === kind)
      .map(({ seconds }) => seconds - roundStart);
    return {
      name: kind === "attempt" ? "next attempt" : kind,
      mode: "lines",
      hoverinfo: "skip",
      line: { color: COLORS.black, width: 1, dash: INCIDENT_DASHES[kind] },
      x: offsets.flatMap((offset) => [offset, offset, null]),
      y: offsets.flatMap(() => [-0.5, rowCount - 0.5, null]),
    };
  });
}
