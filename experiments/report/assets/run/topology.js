// The network graph in one round, with node roles and link loads.

import { compareNumbers, createRange, getMax, getMin, getUnique } from "#report/common/arrays.js";
import { appendFigure } from "#report/common/figure.js";
import { escapeLabel, formatBytes, formatLabels } from "#report/common/format.js";
import { COLORS } from "#report/common/palette.js";
import { computeGraphLayout } from "#report/run/graph-layout.js";
import { overlapsRound } from "#report/run/queries.js";

/** @import { ScatterTrace } from "#report/common/figure.js" */
/** @import { MarkerSymbol } from "#report/common/palette.js" */
/** @import { LinkLoad, Run } from "./types.js" */
/** @typedef {{x: number[], y: number[]}} Positions */
/** @typedef {{color: string, symbol: MarkerSymbol, scale: number}} NodeStyle */

const MAX_DRAWN_LINKS = 6000;
const MAX_LABELED_NODES = 60;
/** The number of link directions that a run records for each round. */
const MAX_LOGGED_LINKS = 200;
const LOAD_COLORS = ["#a3c8e6", "#6aa8d6", "#3182bd", "#08407f"];

/** @type {Record<string, NodeStyle>} */
const ROLE_STYLES = {
  router: { color: COLORS.gray, symbol: "square", scale: 0.45 },
  idle: { color: COLORS.gray, symbol: "circle", scale: 0.55 },
  trainer: { color: COLORS.skyBlue, symbol: "circle", scale: 1 },
  validator: { color: COLORS.green, symbol: "square", scale: 0.9 },
  "validator and trainer": { color: COLORS.purple, symbol: "diamond", scale: 1 },
  aggregator: { color: COLORS.orange, symbol: "star", scale: 1.6 },
};
/** @type {NodeStyle} */
const ATTACKER_STYLE = { color: COLORS.vermilion, symbol: "circle-open", scale: 1.9 };
/** @type {NodeStyle} */
const DOWN_STYLE = { color: COLORS.black, symbol: "x-thin", scale: 1.2 };

/**
 * Appends the figure to `parent`, and returns a function that draws one round. Round 0 has no roles or loads.
 * @param {Run} run
 * @param {Element} parent
 * @returns {(round: number) => void}
 */
export function appendTopology(run, parent) {
  const drawFigure = appendFigure(parent, "topology", "Roles and link load");
  const positions = computeGraphLayout(run.nodes.length, run.links);
  const drawnLinks = run.links && run.links.length <= MAX_DRAWN_LINKS ? run.links : null;
  const linkTrace = createLinkTrace(positions, "link", drawnLinks ?? [], { color: "#e1e6eb", width: 1 });
  const maxLoad = getMax(run.commits.map((commit) => commit.links[0]?.[2] ?? 0)); // one scale for all rounds

  return (round) => {
    const loads = round ? run.commits[round - 1].links : [];
    const traces = [
      linkTrace,
      ...createLoadTraces(run, positions, loads, maxLoad),
      ...createNodeTraces(run, positions, round),
    ];
    drawFigure({
      traces: traces.filter((trace) => trace.x?.length),
      layout: {
        height: run.nodes.length <= MAX_LABELED_NODES ? 480 : 640,
        margin: { l: 10, r: 200, t: 10, b: 10 },
        legend: { x: 1, y: 0.5, yanchor: "middle" },
        xaxis: createHiddenAxis(positions.x),
        yaxis: createHiddenAxis(positions.y),
        uirevision: "constant", // preserves the zoom across rounds
      },
      caption: [
        "Positions follow hops, not geography.",
        round && "A link's load is the bytes that transfers put on its busier direction in this round.",
        loads.length >= MAX_LOGGED_LINKS && `Only the ${loads.length} busiest directions are recorded.`,
        !drawnLinks && "The network has too many links to draw the rest.",
      ]
        .filter(Boolean)
        .join(" "),
    });
  };
}

/**
 * @param {number[]} coordinates
 * @returns {Plotly.LayoutAxis}
 */
function createHiddenAxis(coordinates) {
  const [min, max] = [getMin(coordinates), getMax(coordinates)];
  return { visible: false, range: [min - 0.07 * (max - min) - 0.05, max + 0.07 * (max - min) + 0.05] };
}

/**
 * @param {Positions} positions
 * @param {string} name
 * @param {number[][]} links Each starts with its two node IDs.
 * @param {ScatterTrace["line"]} line
 * @returns {ScatterTrace}
 */
function createLinkTrace({ x, y }, name, links, line) {
  return {
    name,
    mode: "lines",
    line,
    hoverinfo: "skip",
    x: links.flatMap(([a, b]) => [x[a], x[b], null]),
    y: links.flatMap(([a, b]) => [y[a], y[b], null]),
  };
}

/**
 * Returns one trace for each quarter of `maxLoad`, and invisible hover targets at the midpoints of the links.
 * @param {Run} run
 * @param {Positions} positions
 * @param {LinkLoad[]} loads In descending order, so the first entry of a link is its busier direction.
 * @param {number} maxLoad
 * @returns {ScatterTrace[]}
 */
function createLoadTraces(run, positions, loads, maxLoad) {
  /** @type {Map<string, LinkLoad[]>} */
  const directionsByLink = new Map();
  for (const load of loads) {
    const key = String(load.slice(0, 2).sort(compareNumbers));
    directionsByLink.set(key, [...(directionsByLink.get(key) ?? []), load]);
  }
  const linkDirections = [...directionsByLink.values()];
  const busierDirections = linkDirections.map(([busier]) => busier);
  const levelTraces = LOAD_COLORS.map((color, level) => {
    const links = busierDirections.filter(
      ([, , byteCount]) => Math.ceil((4 * byteCount) / maxLoad) === level + 1,
    );
    const name = `up to ${formatBytes((maxLoad * (level + 1)) / 4)}`;
    return createLinkTrace(positions, name, links, { color, width: 1.2 + 1.3 * level });
  });
  /** @param {LinkLoad} load */
  const describeLoad = ([source, target, byteCount]) =>
    `${escapeLabel(run.nodes[source].name)} → ${escapeLabel(run.nodes[target].name)}: ${formatBytes(byteCount)}`;
  const { x, y } = positions;
  return [
    ...levelTraces,
    {
      name: "loads",
      mode: "markers",
      marker: { opacity: 0, color: LOAD_COLORS[3] },
      showlegend: false,
      hoverinfo: "text",
      x: busierDirections.map(([a, b]) => (x[a] + x[b]) / 2),
      y: busierDirections.map(([a, b]) => (y[a] + y[b]) / 2),
      hovertext: linkDirections.map((directions) => directions.map(describeLoad).join("<br>")),
    },
  ];
}

/**
 * Returns each node's key in `ROLE_STYLES`.
 * @param {Run} run
 * @param {number} round
 */
function getRoles(run, round) {
  /** @type {string[]} */
  const roles = run.nodes.map((node) => (node.role === "router" ? "router" : "idle"));
  if (!round) return roles;
  for (const nodeId of run.updates[round - 1].node) roles[nodeId] = "trainer";
  for (const nodeId of run.commits[round - 1].committee) {
    roles[nodeId] = roles[nodeId] === "trainer" ? "validator and trainer" : "validator";
  }
  roles[run.rounds[round - 1].aggregator] = "aggregator";
  return roles;
}

/**
 * Returns one trace for each role, overlays for attackers and for nodes that are down, and the node labels.
 * @param {Run} run
 * @param {Positions} positions
 * @param {number} round
 */
function createNodeTraces(run, { x, y }, round) {
  const allIds = createRange(run.nodes.length);
  const names = run.nodes.map((node) => node.name);
  const hasLabels = allIds.length <= MAX_LABELED_NODES;
  const markerSize = hasLabels ? 16 : allIds.length <= 300 ? 11 : 8;
  /** @type {(nodeIds: number[], overrides: ScatterTrace) => ScatterTrace} */
  const createMarkerTrace = (nodeIds, overrides) => ({
    mode: "markers",
    x: nodeIds.map((nodeId) => x[nodeId]),
    y: nodeIds.map((nodeId) => y[nodeId]),
    ...overrides,
  });
  /** @type {(name: string, nodeIds: number[], style: NodeStyle) => ScatterTrace} */
  const createOverlayTrace = (name, nodeIds, { color, symbol, scale }) =>
    createMarkerTrace(nodeIds, {
      name,
      hoverinfo: "skip",
      marker: { symbol, color, size: markerSize * scale, line: { color, width: 2 } },
    });

  const roles = getRoles(run, round);
  const roleTraces = Object.entries(ROLE_STYLES).map(([role, { color, symbol, scale }]) => {
    const nodeIds = allIds.filter((nodeId) => roles[nodeId] === role);
    const isSmall = scale < 0.6 && !hasLabels;
    return createMarkerTrace(nodeIds, {
      name: round || role === "router" ? role : "node",
      hoverinfo: "text",
      marker: {
        color,
        symbol,
        size: markerSize * scale * (isSmall ? 0.8 : 1),
        line: { color: COLORS.black, width: isSmall ? 0 : 0.7 },
      },
      hovertext: nodeIds.map((nodeId) => `${escapeLabel(names[nodeId])}${round ? `: ${role}` : ""}`),
    });
  });
  const attackerIds = allIds.filter((nodeId) => run.nodes[nodeId].role === "attacker");
  const downIds = round
    ? run.outages.filter((outage) => overlapsRound(run, outage, round)).flatMap((outage) => outage.nodes)
    : allIds.filter((nodeId) => !run.nodes[nodeId].up);
  return [
    ...roleTraces,
    createOverlayTrace("attacker", attackerIds, ATTACKER_STYLE),
    createOverlayTrace(round ? "down during the round" : "down at the end", getUnique(downIds), DOWN_STYLE),
    createMarkerTrace(hasLabels ? allIds : [], {
      mode: "markers+text",
      marker: { size: 1.7 * markerSize, opacity: 0 },
      textposition: "top center",
      cliponaxis: false,
      textfont: { shadow: "0 0 2px white, 0 0 2px white, 0 0 3px white" },
      text: formatLabels(names, 24),
      hoverinfo: "skip",
      showlegend: false,
    }),
  ];
}
