// Lookups in the data of a run.

/** @import { Run, TimeInterval } from "./types.js" */

const MAX_LISTED_NODES = 8;

/** In simulated seconds. @type {(run: Run, round: number) => number} */
export const getRoundEnd = (run, round) => run.rounds[round - 1].committed_at_seconds;

/** In simulated seconds. @type {(run: Run, round: number) => number} */
export const getRoundStart = (run, round) => (round > 1 ? getRoundEnd(run, round - 1) : 0);

/** @type {(run: Run, interval: TimeInterval, round: number) => boolean} */
export const overlapsRound = (run, { start, end }, round) =>
  start < getRoundEnd(run, round) && (end ?? Infinity) > getRoundStart(run, round);

/** Returns the nodes that are not routers. @param {Run} run */
export const getMembers = (run) => run.nodes.filter((node) => node.role !== "router");

/**
 * @param {Run} run
 * @param {number[]} nodeIds
 */
export function formatNodeList(run, nodeIds) {
  const names = nodeIds.slice(0, MAX_LISTED_NODES).map((nodeId) => run.nodes[nodeId].name);
  const omittedCount = nodeIds.length - names.length;
  return `node${nodeIds.length > 1 ? "s" : ""} ${names.join(", ")}${omittedCount ? ` and ${omittedCount} more` : ""}`;
}
