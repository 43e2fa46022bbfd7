// A sweep as a grid whose dimensions are the cases and the swept keys. Each cell averages over seeds.

import { getUnique } from "#report/common/arrays.js";
import { getFormatter } from "#report/common/format.js";

/** @import { Unit } from "#report/common/format.js" */
/** @import { MeanEstimate, MeanRow, Point, Setting, Sweep, SweptValue } from "./types.js" */

/**
 * @typedef {object} Dimension
 * @property {string} name
 * @property {(setting: Setting) => SweptValue} getValue
 * @property {SweptValue[]} values
 * @property {string[]} labels The abbreviation of each value.
 * @property {boolean} isNumeric Whether every value starts with a number, as `50ms` does.
 */
/** @typedef {{points: Point[], estimates: MeanRow["estimates"]}} Cell */

/** @type {Partial<Record<Unit, {tickformat: string, ticksuffix?: string}>>} */
const TICK_FORMATS = {
  fraction: { tickformat: ".1~%" },
  fraction_difference: { tickformat: ".1~%" },
  bytes: { tickformat: "~s", ticksuffix: "B" },
};

export class Grid {
  /** @type {Map<string, Cell>} */
  #cells = new Map();

  /** @param {Sweep} sweep */
  constructor(sweep) {
    this.dimensions = createDimensions(sweep);
    this.metrics = sweep.metrics;
    this.units = sweep.units;
    this.means = sweep.means;
    for (const point of sweep.points) this.getCell(this.getCoordinates(point)).points.push(point);
    for (const row of sweep.means) this.getCell(this.getCoordinates(row)).estimates = row.estimates;
  }

  /** Returns the index of the setting's value in each dimension. @param {Setting} setting */
  getCoordinates(setting) {
    return this.dimensions.map(({ getValue, values }) => values.indexOf(getValue(setting)));
  }

  /** Returns the coordinates of every setting that measured `metric`. @param {string} metric */
  findMeasuredCoordinates(metric) {
    return this.means.filter((row) => row.estimates[metric]).map((row) => this.getCoordinates(row));
  }

  /** Creates an empty cell if there is none at `coordinates`. @param {number[]} coordinates */
  getCell(coordinates) {
    const key = String(coordinates);
    const cell = this.#cells.get(key) ?? { points: [], estimates: {} };
    this.#cells.set(key, cell);
    return cell;
  }

  /** Returns the plotly options for an axis or a color bar of `metric`. @param {string} metric */
  getTickFormat(metric) {
    return TICK_FORMATS[this.units[metric]];
  }

  /**
   * @param {string} metric
   * @param {MeanEstimate} estimate
   */
  formatEstimate(metric, { mean, low, high }) {
    const formatValue = getFormatter(this.units[metric]);
    return (
      formatValue(mean) +
      (low == null || high == null ? "" : ` (95%: ${formatValue(low)} to ${formatValue(high)})`)
    );
  }
}

/** Returns at least one dimension, even if only `seed` is swept. @param {Sweep} sweep */
function createDimensions(sweep) {
  /**
   * @param {string} name
   * @param {Dimension["getValue"]} getValue
   * @param {Map<SweptValue, string>} abbreviations
   * @returns {Dimension}
   */
  function createDimension(name, getValue, abbreviations = new Map()) {
    const values = getUnique(sweep.points.map(getValue));
    const labels = values.map((value) => abbreviations.get(value) ?? String(value));
    return {
      name,
      getValue,
      values,
      labels,
      isNumeric: values.every((value) => /^-?\.?\d/.test(String(value))),
    };
  }
  const dimensions = [
    ...(sweep.cases.length ? [createDimension("case", (setting) => setting.case)] : []),
    ...sweep.keys
      .filter((key) => key !== "seed")
      .map((key) => createDimension(key, (setting) => setting.swept[key], new Map(sweep.abbreviations[key]))),
  ];
  return dimensions.length ? dimensions : [createDimension("setting", () => "all seeds")];
}

/** Returns the NAME of `membership.NAME.METRIC`. @param {string} metric */
export const getAttackName = (metric) => metric.split(".").slice(1, -1).join(".");
