// Array utilities.

/** @param {number} length */
export const createRange = (length) => Array.from({ length }, (_, index) => index);

/** @type {<T>(items: T[]) => T[]} */
export const getUnique = (items) => [...new Set(items)];

/** @type {(a: number, b: number) => number} */
export const compareNumbers = (a, b) => a - b;

/** Unlike `Math.max(...values)`, accepts any length. @param {Iterable<number>} values */
export function getMax(values) {
  let max = -Infinity;
  for (const value of values) max = Math.max(max, value);
  return max;
}

/** Unlike `Math.min(...values)`, accepts any length. @param {Iterable<number>} values */
export function getMin(values) {
  let min = Infinity;
  for (const value of values) min = Math.min(min, value);
  return min;
}

/**
 * Returns the inclusive `[first, last]` ranges of consecutive values in `sortedIntegers`.
 * @param {number[]} sortedIntegers
 */
export function groupConsecutive(sortedIntegers) {
  /** @type {[number, number][]} */
  const ranges = [];
  for (const value of sortedIntegers) {
    const lastRange = ranges.at(-1);
    if (lastRange?.[1] === value - 1) lastRange[1] = value;
    else ranges.push([value, value]);
  }
  return ranges;
}
