// Graph layout in which Euclidean distance approximates hop count: stress minimization by stochastic
// gradient descent, with a fixed seed so that the figure is reproducible.

import { createRange, getMax } from "#report/common/arrays.js";

const MAX_NODE_PAIRS = 1_000_000;
const EPOCH_COUNT = 12;

/**
 * Returns the coordinates of each node. A graph that is dense, or has no recorded links, becomes a circle.
 * @param {number} nodeCount
 * @param {[number, number][] | null} links
 */
export function computeGraphLayout(nodeCount, links) {
  const angles = createRange(nodeCount).map((node) => (2 * Math.PI * node) / nodeCount);
  const [x, y] = [angles.map(Math.sin), angles.map(Math.cos)];
  if (!links || links.length > (nodeCount * (nodeCount - 1)) / 4) return { x, y };

  /** @type {number[][]} */
  const neighbors = createRange(nodeCount).map(() => []);
  for (const [a, b] of links) {
    neighbors[a].push(b);
    neighbors[b].push(a);
  }
  const nodeOrder = createPermutation(nodeCount);
  const pivots = nodeOrder.slice(0, Math.ceil(MAX_NODE_PAIRS / nodeCount));
  const hopCounts = pivots.map((pivot) => computeHopCounts(pivot, neighbors));
  const diameter = getMax(hopCounts.map(getMax));

  /**
   * Moves nodes `a` and `b` toward `targetDistance` from each other.
   * @param {number} a
   * @param {number} b
   * @param {number} targetDistance
   * @param {number} learningRate
   */
  function relaxPair(a, b, targetDistance, learningRate) {
    const [dx, dy] = [x[a] - x[b], y[a] - y[b]];
    const distance = Math.sqrt(dx * dx + dy * dy) || 1e-9;
    const step =
      (Math.min(1, learningRate / targetDistance ** 2) * (distance - targetDistance)) / (2 * distance);
    x[a] -= step * dx;
    y[a] -= step * dy;
    x[b] += step * dx;
    y[b] += step * dy;
  }

  for (let node = 0; node < nodeCount; node++) {
    x[node] *= diameter / 2;
    y[node] *= diameter / 2;
  }
  const epochCount = nodeCount > 200 ? EPOCH_COUNT : 5 * EPOCH_COUNT;
  for (let epoch = 0; epoch < epochCount; epoch++) {
    const learningRate = diameter ** 2 * (0.02 / diameter ** 2) ** (epoch / (epochCount - 1));
    pivots.forEach((pivot, pivotIndex) => {
      for (const node of nodeOrder) {
        if (node !== pivot) relaxPair(pivot, node, hopCounts[pivotIndex][node] || diameter + 1, learningRate);
      }
    });
    if (pivots.length < nodeCount) for (const [a, b] of links) relaxPair(a, b, 1, learningRate);
  }
  return { x, y };
}

/**
 * Breadth-first search. The hop count of an unreachable node is 0.
 * @param {number} source
 * @param {number[][]} neighbors
 */
function computeHopCounts(source, neighbors) {
  const hopCounts = new Uint32Array(neighbors.length);
  const queue = [source];
  for (const node of queue) {
    for (const neighbor of neighbors[node]) {
      if (neighbor === source || hopCounts[neighbor]) continue;
      hopCounts[neighbor] = hopCounts[node] + 1;
      queue.push(neighbor);
    }
  }
  return hopCounts;
}

/** Returns a fixed pseudorandom permutation, from the MINSTD generator. @param {number} length */
function createPermutation(length) {
  let state = 1;
  const sortKeys = createRange(length).map(() => {
    state = (state * 48271) % 2147483647;
    return state;
  });
  return createRange(length).sort((a, b) => sortKeys[a] - sortKeys[b]);
}
