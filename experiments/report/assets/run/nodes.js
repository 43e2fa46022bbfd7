// The Nodes section: participation, received updates and per-node results over the whole run.

import { compareNumbers, getMax, getUnique } from "#report/common/arrays.js";
import { createAxis, createCategoryAxis } from "#report/common/axes.js";
import { appendSection, createCaption, createElement } from "#report/common/dom.js";
import { appendFigure, computeFigureHeight, HOVER_TEXT_ONLY } from "#report/common/figure.js";
import { escapeLabel, formatInteger, getFormatter } from "#report/common/format.js";
import { BLUE_COLOR_SCALE, COLORS } from "#report/common/palette.js";
import { createFieldColumn, createNonzeroCountColumn, createTable } from "#report/common/table.js";
import { getMembers } from "#report/run/queries.js";
import { VERDICT_STYLES } from "#report/run/verdicts.js";

/** @import { BarTrace, HeatmapTrace } from "#report/common/figure.js" */
/** @import { NodeRow, Run } from "./types.js" */

const LEADING_COLUMNS = [
  "node",
  "name",
  "role",
  "samples",
  "test_samples",
  "accuracy",
  "balanced_accuracy",
  "auc",
];
const COLUMNS_OMITTED_IF_ZERO = ["samples", "rejected", "refused", "late", "absent", "censored"];
const MISSED_VERDICTS = /** @type {const} */ (["late", "absent", "censored"]);
const MAX_PARTICIPATION_NODES = 60;
const MAX_RECEIPT_NODES = 1500;

/** @param {Run} run */
export function renderNodeSection(run) {
  const section = appendSection("nodes", "Nodes");
  if (run.rounds.length) renderParticipation(getMembers(run), section);
  if (Object.keys(run.receipts).length) renderReceipts(run, section);
  const hasCustomNames = run.nodes.some((node) => node.name !== String(node.node));
  const columns = getUnique([...LEADING_COLUMNS, ...Object.keys(run.nodes[0])])
    .filter((name) => hasCustomNames || name !== "name")
    .map((name) => {
      if (COLUMNS_OMITTED_IF_ZERO.includes(name)) return createNonzeroCountColumn(name, run.nodes);
      const isQuantity = name !== "node" && run.nodes.some((node) => typeof node[name] === "number");
      return createFieldColumn(name, isQuantity ? getFormatter(run.node_units[name]) : undefined);
    });
  section.append(
    createElement("h3", {}, "Each node"),
    createCaption("From nodes.csv. Click a heading to sort."),
    createTable("node-table", columns, run.nodes),
  );
}

/** @param {NodeRow} node */
const countMissedUpdates = (node) => node.late + node.absent + node.censored;

/**
 * @param {NodeRow[]} members
 * @param {Element} section
 */
function renderParticipation(members, section) {
  const isTruncated = members.length > MAX_PARTICIPATION_NODES;
  const nodes = isTruncated
    ? members
        .toSorted((a, b) => countMissedUpdates(b) - countMissedUpdates(a) || b.called - a.called)
        .slice(0, MAX_PARTICIPATION_NODES)
    : members;
  const series = [
    {
      name: "in the block",
      color: COLORS.blue,
      counts: nodes.map((node) => node.called - countMissedUpdates(node)),
    },
    ...MISSED_VERDICTS.map((verdict) => ({
      name: verdict,
      color: VERDICT_STYLES[verdict].color,
      counts: nodes.map((node) => node[verdict]),
    })),
  ];
  /** @type {BarTrace[]} */
  const traces = series
    .filter(({ counts }) => counts.some(Boolean))
    .map(({ name, color, counts }) => ({
      type: "bar",
      name,
      marker: { color },
      y: counts,
      ...HOVER_TEXT_ONLY,
      hovertext: nodes.map(
        (node, index) => `${escapeLabel(node.name)}: ${counts[index]} of ${node.called} ${name}`,
      ),
    }));
  const names = nodes.map((node) => node.name);
  const drawFigure = appendFigure(section, "participation", "Participation");
  drawFigure({
    traces,
    layout: {
      height: 300,
      barmode: "stack",
      xaxis: createCategoryAxis("node", names, { maxTickCount: MAX_PARTICIPATION_NODES }),
      yaxis: createAxis("updates called for"),
    },
    caption:
      "How often each node was asked for an update, and whether it got into the block, whatever the verdict." +
      (isTruncated
        ? ` These are the ${nodes.length} of ${formatInteger(members.length)} nodes that missed most, then were asked most.`
        : ""),
  });
}

/**
 * @param {Run} run
 * @param {Element} section
 */
function renderReceipts(run, section) {
  const members = getMembers(run);
  /** @param {"updates_received" | "called"} column */
  const selectTopNodeIds = (column) =>
    members
      .toSorted((a, b) => b[column] - a[column])
      .slice(0, MAX_RECEIPT_NODES)
      .map((node) => node.node)
      .sort(compareNumbers);
  const receiverIds = selectTopNodeIds("updates_received");
  const senderIds = selectTopNodeIds("called");
  const receiverNames = receiverIds.map((nodeId) => run.nodes[nodeId].name);
  const senderNames = senderIds.map((nodeId) => run.nodes[nodeId].name);
  const senderLabels = senderNames.map(escapeLabel);
  const z = receiverIds.map((receiver) =>
    senderIds.map((sender) => run.receipts[receiver]?.[sender] ?? null),
  );
  const zmax = getMax(z.map(getMax));
  /** @type {HeatmapTrace} */
  const trace = {
    type: "heatmap",
    colorscale: BLUE_COLOR_SCALE,
    z,
    zmin: 0,
    zmax,
    hoverongaps: false,
    text: receiverIds.map(() => senderLabels),
    customdata: receiverNames.map(escapeLabel).map((label) => senderIds.map(() => label)),
    hovertemplate: "%{customdata} received %{z} from %{text}<extra></extra>",
    colorbar: { title: { text: "updates" }, thickness: 12, outlinewidth: 0, ...(zmax < 10 && { dtick: 1 }) },
    ...(members.length <= 30 && { texttemplate: "%{z}", xgap: 1, ygap: 1 }),
  };
  const drawFigure = appendFigure(section, "receipts", "Who received whose updates");
  drawFigure({
    traces: [trace],
    layout: {
      height: computeFigureHeight(Math.max(receiverIds.length, 14)),
      showlegend: false,
      margin: { l: 60, r: 20, t: 16, b: 44 },
      xaxis: createCategoryAxis("sender", senderNames, { maxTickCount: 32 }),
      yaxis: createCategoryAxis("receiver", receiverNames, { reversed: true, maxTickCount: 32 }),
    },
    caption:
      "The rounds in which a node received another's update, in time for the block or not. Blank is never. " +
      "Relaying, and transfers that were broken off, do not count." +
      (members.length > MAX_RECEIPT_NODES
        ? ` Only the ${formatInteger(MAX_RECEIPT_NODES)} busiest senders and receivers are drawn.`
        : ""),
  });
}
