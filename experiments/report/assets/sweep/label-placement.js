// Greedy placement of the labels in a scatter plot, without overlaps.

/** @typedef {{x: number, y: number, halfWidth: number, halfHeight: number}} Box In pixels. */
/** @typedef {"middle right" | "middle left" | "top center" | "bottom center"} TextPosition */

const MAX_LABELED_MARKERS = 60;

/** In order of preference. @type {[position: TextPosition, xDirection: number, yDirection: number][]} */
const CANDIDATE_POSITIONS = [
  ["middle right", 1, 0],
  ["middle left", -1, 0],
  ["top center", 0, 1],
  ["bottom center", 0, -1],
];

/** @type {(a: Box, b: Box) => boolean} */
const boxesOverlap = (a, b) =>
  Math.abs(a.x - b.x) < a.halfWidth + b.halfWidth && Math.abs(a.y - b.y) < a.halfHeight + b.halfHeight;

/**
 * Returns the position of each marker's label, or null if it has no label or no position is free.
 * @param {{x: number, y: number, label: string}[]} markers In pixels.
 * @param {number} plotWidth In pixels.
 */
export function computeLabelPositions(markers, plotWidth) {
  if (markers.length > MAX_LABELED_MARKERS) return markers.map(() => null);
  const occupiedBoxes = markers.map(({ x, y }) => ({ x, y, halfWidth: 5, halfHeight: 5 }));
  return markers.map(({ x, y, label }) => {
    if (!label) return null;
    const [halfWidth, halfHeight] = [2.8 * label.length, 6]; // an estimate of the rendered text
    for (const [position, xDirection, yDirection] of CANDIDATE_POSITIONS) {
      const box = {
        x: x + xDirection * (halfWidth + 8),
        y: y + yDirection * (halfHeight + 8),
        halfWidth,
        halfHeight,
      };
      if (box.x < halfWidth || box.x > plotWidth - halfWidth) continue;
      if (occupiedBoxes.some((other) => boxesOverlap(box, other))) continue;
      occupiedBoxes.push(box);
      return position;
    }
    return null;
  });
}
