// Colors and marker symbols.

/** @typedef {Extract<NonNullable<Plotly.ScatterData["marker"]>["symbol"], string>} MarkerSymbol */

/** The Okabe-Ito palette, which stays distinguishable with every common color vision deficiency. */
export const COLORS = {
  blue: "#0072b2",
  vermilion: "#d55e00",
  green: "#009e73",
  orange: "#e69f00",
  purple: "#cc79a7",
  skyBlue: "#56b4e9",
  black: "#1d2630",
  gray: "#8a95a1",
  lightGray: "#d5dce3",
};

/** @type {Plotly.ColorScale} */
export const BLUE_COLOR_SCALE = [
  [0, "#deebf7"],
  [0.5, "#5ba3d0"],
  [1, "#08306b"],
];

const SERIES_COLORS = [
  COLORS.blue,
  COLORS.vermilion,
  COLORS.green,
  COLORS.orange,
  COLORS.purple,
  COLORS.skyBlue,
  COLORS.black,
];
const SERIES_SYMBOLS = /** @type {const} */ ([
  "circle",
  "square",
  "diamond",
  "triangle-up",
  "triangle-down",
  "cross",
  "x",
  "star",
]);

/**
 * Cycles through seven colors and eight symbols, so the first 56 series have distinct styles.
 * @param {number} seriesIndex
 */
export function getSeriesStyle(seriesIndex) {
  const symbol = SERIES_SYMBOLS[seriesIndex % SERIES_SYMBOLS.length];
  const color = SERIES_COLORS[seriesIndex % SERIES_COLORS.length];
  return { color, symbol, openSymbol: /** @type {const} */ (`${symbol}-open`) };
}
