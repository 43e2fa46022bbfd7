// The Updates section: each update's verdict against its ground truth, and its reported score.

import { createRange } from "#report/common/arrays.js";
import { createAxis, createCategoryAxis } from "#report/common/axes.js";
import { createSelect } from "#report/common/controls.js";
import { appendSection } from "#report/common/dom.js";
import { appendFigure, computeFigureHeight, createSpanTrace } from "#report/common/figure.js";
import { escapeLabel, formatInteger } from "#report/common/format.js";
import { COLORS } from "#report/common/palette.js";
import { createRoundAxis } from "#report/run/annotations.js";
import { getMembers } from "#report/run/queries.js";

/** @import { HeatmapTrace, ScatterTrace } from "#report/common/figure.js" */
/** @import { MarkerSymbol } from "#report/common/palette.js" */
/** @import { Run } from "./types.js" */

/**
 * The updates that have the same ground truth and verdict, as columns.
 * @typedef {object} UpdateGroup
 * @property {string} name Escaped for plotly.
 * @property {string} color
 * @property {MarkerSymbol} symbol
 * @property {boolean} isHatched
 * @property {number[]} rounds
 * @property {number[]} nodeIds
 * @property {(number | null)[]} scores
 */

const MAX_SHAPES_PER_GROUP = 4000;
const MAX_SEGMENTS_PER_GROUP = 50_000;

/** @type {Record<string, {color: string, symbol: MarkerSymbol}>} */
export const VERDICT_STYLES = {
  "honest, accepted": { color: "#b9d7ea", symbol: "circle" },
  "honest, rejected": { color: COLORS.orange, symbol: "triangle-down" },
  "poisoned, rejected": { color: COLORS.blue, symbol: "diamond" },
  "poisoned, accepted": { color: "#a32c00", symbol: "x" },
  refused: { color: COLORS.black, symbol: "square" },
  skipped: { color: COLORS.lightGray, symbol: "circle-open" },
  late: { color: COLORS.purple, symbol: "triangle-right" },
  absent: { color: COLORS.gray, symbol: "square-open" },
  censored: { color: COLORS.green, symbol: "star" },
};

/** @param {Run} run */
export function renderVerdictSection(run) {
  const section = appendSection("updates", "Updates");
  const groups = groupUpdates(run);
  const members = getMembers(run);
  /** @type {number[]} */
  const rowByNodeId = [];
  for (const [row, member] of members.entries()) rowByNodeId[member.node] = row;
  const isDense = run.rounds.length > 200 || members.length > 150;
  const traces = groups.map((group, rank) => {
    const rows = group.nodeIds.map((nodeId) => rowByNodeId[nodeId]);
    if (rows.length <= MAX_SHAPES_PER_GROUP) return createCellBars(run, group, rows, isDense);
    // An image with more rows than pixels drops some rows, which could hide all updates of an attacker.
    if (isDense && rank > 0 && rows.length <= MAX_SEGMENTS_PER_GROUP)
      return createCellSegments(run, group, rows);
    return createCellImage(run, group, rows, members.length);
  });
  const labels = members.map((node) => (node.role === "attacker" ? `${node.name} (attacker)` : node.name));
  const drawFigure = appendFigure(section, "verdict-map", "Verdicts against the truth");
  drawFigure({
    traces,
    layout: {
      height: computeFigureHeight(members.length),
      barmode: "overlay",
      xaxis: createRoundAxis(run),
      yaxis: createCategoryAxis("node", labels, { reversed: true, maxTickCount: 32 }),
    },
    caption:
      "A cell for each update that was called for; blank where a node was not asked to train. Accepted means " +
      "passed to aggregation, where a median or clipping may still blunt it." +
      (isDense ? " Rare outcomes are drawn larger than their cells. Drag to zoom." : ""),
  });
  renderScores(run, groups, section);
}

/** Returns the largest group first, so that rare verdicts are drawn on top. @param {Run} run */
function groupUpdates(run) {
  /** @type {Map<string, UpdateGroup>} */
  const groups = new Map();
  run.updates.forEach((updates, roundIndex) => {
    updates.node.forEach((nodeId, updateIndex) => {
      const verdict = updates.verdict[updateIndex];
      const isPoisoned = updates.poisoned[updateIndex];
      const name = `${isPoisoned ? "poisoned" : "honest"}, ${verdict}`;
      let group = groups.get(name);
      if (!group) {
        const style = VERDICT_STYLES[name] ?? VERDICT_STYLES[verdict] ?? VERDICT_STYLES.skipped;
        const isHatched = isPoisoned && !VERDICT_STYLES[name];
        group = { name: escapeLabel(name), ...style, isHatched, rounds: [], nodeIds: [], scores: [] };
        groups.set(name, group);
      }
      group.rounds.push(roundIndex + 1);
      group.nodeIds.push(nodeId);
      group.scores.push(updates.score[updateIndex]);
    });
  });
  return [...groups.values()].sort((a, b) => b.rounds.length - a.rounds.length);
}

/** Returns the hover text of each update in `group`. @type {(run: Run, group: UpdateGroup) => string[]} */
const describeUpdates = (run, { name, rounds, nodeIds, scores }) =>
  scores.map((score, index) => {
    const nodeName = escapeLabel(run.nodes[nodeIds[index]].name);
    return `round ${rounds[index]}, node ${nodeName}<br>${name}${score == null ? "" : `<br>score ${score}`}`;
  });

/** @param {UpdateGroup} group */
const formatLegendName = (group) => `${group.name} (${formatInteger(group.rounds.length)})`;

/** Lines and images cannot be hatched, so a color marks their poisoned updates. @param {UpdateGroup} group */
const getSolidColor = (group) => (group.isHatched ? COLORS.vermilion : group.color);

/**
 * @param {Run} run
 * @param {UpdateGroup} group
 * @param {number[]} rows The row index of each update.
 * @param {boolean} isDense
 */
function createCellBars(run, group, rows, isDense) {
  const hoverTexts = describeUpdates(run, group);
  const spans = group.rounds.map((round, index) => ({
    row: rows[index],
    start: round - 0.45,
    end: round + 0.45,
    hoverText: hoverTexts[index],
  }));
  return createSpanTrace(formatLegendName(group), group.color, spans, {
    marker: {
      color: group.color,
      line: { color: group.color, width: isDense ? 3 : 0 },
      ...(group.isHatched && {
        pattern: { shape: "x", size: 5, fillmode: "overlay", fgcolor: "white", fgopacity: 1 },
      }),
    },
    width: 0.86,
  });
}

/**
 * @param {Run} run
 * @param {UpdateGroup} group
 * @param {number[]} rows The row index of each update.
 * @returns {ScatterTrace}
 */
function createCellSegments(run, group, rows) {
  return {
    name: formatLegendName(group),
    mode: "lines",
    line: { color: getSolidColor(group), width: 3 },
    hoverinfo: "text",
    x: group.rounds.flatMap((round) => [round - 0.45, round + 0.45, null]),
    y: rows.flatMap((row) => [row, row, null]),
    hovertext: describeUpdates(run, group).flatMap((text) => [text, text, ""]),
  };
}

/**
 * @param {Run} run
 * @param {UpdateGroup} group
 * @param {number[]} rows The row index of each update.
 * @param {number} rowCount
 * @returns {HeatmapTrace}
 */
function createCellImage(run, group, rows, rowCount) {
  const createEmptyMatrix = () => createRange(rowCount).map(() => new Array(run.rounds.length).fill(null));
  const [z, text, customdata] = [createEmptyMatrix(), createEmptyMatrix(), createEmptyMatrix()];
  const nodeNames = run.nodes.map((node) => escapeLabel(node.name));
  group.rounds.forEach((round, index) => {
    const row = rows[index];
    z[row][round - 1] = 1;
    text[row][round - 1] = nodeNames[group.nodeIds[index]];
    customdata[row][round - 1] = group.scores[index] ?? "none";
  });
  const color = getSolidColor(group);
  return {
    type: "heatmap",
    name: formatLegendName(group),
    x0: 1,
    dx: 1,
    z,
    text,
    customdata,
    zmin: 0,
    zmax: 1,
    colorscale: [
      [0, color],
      [1, color],
    ],
    showscale: false,
    showlegend: true,
    hoverongaps: false,
    hovertemplate: `round %{x}, node %{text}<br>${group.name}<br>score %{customdata}<extra></extra>`,
  };
}

/**
 * @param {Run} run
 * @param {UpdateGroup[]} groups
 * @param {Element} section
 */
function renderScores(run, groups, section) {
  const scoredGroups = groups.filter((group) => group.scores.some((score) => score != null));
  if (!scoredGroups.length) return;
  /** @type {ScatterTrace[]} */
  const traces = scoredGroups.map((group) =>
    group.rounds.length > MAX_SHAPES_PER_GROUP
      ? createScoreRangeTrace(group)
      : {
          name: group.name,
          mode: "markers",
          x: group.rounds,
          y: group.scores,
          hoverinfo: "text",
          marker: { color: group.color, symbol: group.symbol, size: group === groups[0] ? 6 : 9 },
          hovertext: describeUpdates(run, group),
        },
  );
  const allPositive = scoredGroups.every((group) =>
    group.scores.every((score) => score == null || score > 0),
  );
  /** @type {("linear" | "log")[]} */
  const scales = allPositive ? ["linear", "log"] : ["linear"];
  const drawFigure = appendFigure(
    section,
    "scores",
    "Reported scores",
    createSelect("Scale", scales, 0, selectScale),
  );

  /** @param {number} index */
  function selectScale(index) {
    drawFigure({
      traces,
      layout: { xaxis: createRoundAxis(run), yaxis: createAxis("GradScore", { type: scales[index] }) },
      caption:
        "The GradScore that each trainer reported with its update. An attacker can report what it likes.",
    });
  }
  selectScale(0);
}

/**
 * Returns one segment for each round, from its minimum score to its maximum.
 * @param {UpdateGroup} group
 * @returns {ScatterTrace}
 */
function createScoreRangeTrace(group) {
  /** @type {Map<number, [number, number]>} */
  const rangeByRound = new Map();
  group.scores.forEach((score, index) => {
    if (score == null) return;
    const [min, max] = rangeByRound.get(group.rounds[index]) ?? [score, score];
    rangeByRound.set(group.rounds[index], [Math.min(min, score), Math.max(max, score)]);
  });
  return {
    name: `${group.name} (lowest to highest)`,
    mode: "lines+markers",
    opacity: 0.8,
    line: { color: group.color },
    marker: { size: 2 },
    x: [...rangeByRound.keys()].flatMap((round) => [round, round, null]),
    y: [...rangeByRound.values()].flatMap(([min, max]) => [min, max, null]),
  };
}
