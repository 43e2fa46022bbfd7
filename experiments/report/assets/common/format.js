// Text and number formatting. User-supplied strings reach plotly only through `escapeLabel`.

import { getUnique } from "#report/common/arrays.js";

/**
 * A unit of `swarm.scenario.metric_specs`.
 * @typedef {"fraction" | "fraction_difference" | "seconds" | "bytes" | "count" | "number" | "node_id" |
 *   "boolean" | "text"} Unit
 */
/** @typedef {(value: number) => string} Formatter */

/** @type {Record<string, string>} */
const HTML_ENTITIES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };
const INTEGER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];

/**
 * Plotly parses labels as a subset of HTML, and an SVG file cannot contain control characters.
 * @param {string} text
 */
export function escapeLabel(text) {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are the characters to replace
  const printable = text.replace(/[\x00-\x1f\ufffe\uffff]/g, " ");
  return printable.replace(/[&<>]/g, (character) => HTML_ENTITIES[character]);
}

/**
 * Removes the middle of `text`, because long names usually differ in their prefix or suffix.
 * @param {string} text
 * @param {number} maxLength
 */
export function truncateMiddle(text, maxLength) {
  const characters = [...text];
  if (characters.length <= maxLength) return text;
  return `${characters.slice(0, maxLength / 2).join("")}…${characters.slice(1 - maxLength / 2).join("")}`;
}

/**
 * Escapes `labels` for plotly, and truncates them unless that would make two of them equal.
 * @param {string[]} labels
 * @param {number} maxLength
 */
export function formatLabels(labels, maxLength) {
  const truncated = labels.map((label) => truncateMiddle(label, maxLength));
  return (getUnique(truncated).length < getUnique(labels).length ? labels : truncated).map(escapeLabel);
}

/** @type {Formatter} */
export const formatInteger = (value) => INTEGER_FORMAT.format(value);

/** @type {Formatter} */
export const formatNumber = (value) =>
  Math.abs(value) >= 1000 ? formatInteger(value) : String(Number(value.toPrecision(4)));

/** @type {Formatter} */
export const formatSeconds = (seconds) => `${formatNumber(seconds)} s`;

/** Returns 0.0% only for exactly 0, and 100.0% only for exactly 1. @param {number} fraction */
export function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.0005) return "under 0.1%";
  return fraction >= 0.9995 && fraction < 1 ? "over 99.9%" : `${(100 * fraction).toFixed(1)}%`;
}

/** Formats a difference of two fractions in percentage points, without the unit. @type {Formatter} */
export const formatSignedPoints = (difference) =>
  `${difference < 0 ? "" : "+"}${(100 * difference).toFixed(1)}`;

/** @type {Formatter} */
export const formatPercentagePoints = (difference) => `${formatSignedPoints(difference)} points`;

/** @param {number} byteCount */
export function formatBytes(byteCount) {
  const exponent = Math.max(0, Math.min(4, Math.floor(Math.log10(Math.abs(byteCount) / 0.9995) / 3)));
  return `${Number((byteCount / 1000 ** exponent).toPrecision(3))} ${BYTE_UNITS[exponent]}`;
}

/** @type {Partial<Record<Unit, Formatter>>} */
const FORMATTERS = {
  fraction: formatPercent,
  fraction_difference: formatPercentagePoints,
  seconds: formatSeconds,
  bytes: formatBytes,
};

/** @param {Unit | undefined} unit */
export const getFormatter = (unit) => (unit && FORMATTERS[unit]) ?? formatNumber;
