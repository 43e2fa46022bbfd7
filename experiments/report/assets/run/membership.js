// The Membership inference section: every attack against its control, and the details of a selected attack.

import { createRange, getMin, getUnique } from "#report/common/arrays.js";
import { createAxis, createCategoryAxis } from "#report/common/axes.js";
import { createSelect } from "#report/common/controls.js";
import { appendSection, createCaption, createElement } from "#report/common/dom.js";
import { appendFigure, createErrorBars } from "#report/common/figure.js";
import {
  escapeLabel,
  formatInteger,
  formatNumber,
  formatPercent,
  formatSignedPoints,
  truncateMiddle,
} from "#report/common/format.js";
import { COLORS } from "#report/common/palette.js";
import { createFieldColumn, createTable } from "#report/common/table.js";
import { formatNodeList } from "#report/run/queries.js";

/** @import { FigureSpec, ScatterTrace } from "#report/common/figure.js" */
/** @import { Formatter, Unit } from "#report/common/format.js" */
/** @import { Column } from "#report/common/table.js" */
/** @import { MembershipAttack, MembershipMetrics, MembershipTrial, Run } from "./types.js" */

/** Column titles by metric, abbreviated so that the table fits the page. */
const COLUMN_TITLES = {
  accuracy: "accuracy",
  control_accuracy: "control",
  leakage: "leakage (points)",
  chance: "chance",
  label_only_accuracy: "label alone",
  precision: "precision",
  recall: "recall",
  auc: "AUC",
  control_auc: "control's AUC",
  tpr_at_1pct_fpr: "TPR at 1% FPR",
  tpr_at_0_1pct_fpr: "TPR at 0.1% FPR",
};

/** @param {Run} run */
export function renderMembershipSection(run) {
  if (!run.membership.length) return;
  const section = appendSection("membership", "Membership inference");
  section.append(
    createElement(
      "p",
      {},
      createElement("strong", {}, "Only the gap to the control is leakage. "),
      "The control asks the same question about samples that are like the victim's, but that no node trained " +
        "on. Beating chance proves nothing: where nodes hold different classes, the label alone can name the " +
        "right node.",
    ),
    createGrantList(run.membership),
  );
  const measuredAttacks = run.membership.filter((attack) => attack.metrics.accuracy != null);
  for (const { name } of run.membership.filter((attack) => !measuredAttacks.includes(attack))) {
    const text = `“${name}” was not measured: a model's outputs were not finite.`;
    section.append(createElement("p", { className: "warning" }, text));
  }
  if (!measuredAttacks.length) return;
  renderAccuracies(measuredAttacks, section);
  /** @type {Column<MembershipAttack>[]} */
  const columns = [createFieldColumn("name"), ...createMetricColumns(run)];
  section.append(
    createElement("h3", {}, "Each attack"),
    createCaption(
      "Means over its attackers and victims. The 95% intervals come from resampling the samples asked about, " +
        "so they leave out what another seed would change. A rate at 1% false positives takes 100 negatives, " +
        "and one at 0.1% takes 1,000.",
    ),
    createTable("membership-table", columns, measuredAttacks),
  );
  renderAttackDetails(run, measuredAttacks, section);
}

/** Lists the reference samples that the scenario grants to attacks. @param {MembershipAttack[]} attacks */
function createGrantList(attacks) {
  const defaultResources =
    "its own data and model, samples that nobody trained on, and what the network brought it";
  const grants = getUnique(attacks.map((attack) => attack.grant)).filter(Boolean);
  if (!grants.length) {
    return createElement(
      "p",
      { id: "grants" },
      `Nothing was granted. An attacker had only ${defaultResources}.`,
    );
  }
  const items = grants.map((grant) => {
    const names = attacks.filter((attack) => attack.grant === grant).map((attack) => `“${attack.name}”`);
    return createElement("li", {}, `${names.join(", ")}: ${grant}.`);
  });
  return createElement(
    "div",
    { id: "grants", className: "warning" },
    createElement("strong", {}, "Granted by the scenario"),
    `, beyond what an attacker has anyway (${defaultResources}):`,
    createElement("ul", {}, items),
  );
}

/**
 * @param {MembershipMetrics} metrics
 * @param {string} name
 */
function getEstimate(metrics, name) {
  return { mean: metrics[name], low: metrics[`${name}_low`], high: metrics[`${name}_high`] };
}

/** @type {(unit: Unit) => Formatter} */
function getCellFormatter(unit) {
  if (unit === "fraction") return formatPercent;
  return unit === "fraction_difference" ? formatSignedPoints : (value) => value.toFixed(3);
}

/**
 * A metric that is null in every row keeps its column, so that the reader sees that it is missing.
 * @param {Run} run
 * @returns {Column<{metrics: MembershipMetrics}>[]}
 */
function createMetricColumns(run) {
  return Object.entries(COLUMN_TITLES).map(([name, title]) => ({
    title,
    getValue: ({ metrics }) => metrics[name] ?? -Infinity,
    renderValue(_, { metrics }) {
      const { mean, low, high } = getEstimate(metrics, name);
      if (mean == null) return createElement("small", {}, "too few");
      const formatValue = getCellFormatter(run.membership_units[name]);
      const interval =
        low != null && high != null && ` ${formatValue(low)} to ${formatValue(high)}`.replace("% to", " to");
      return createElement("span", {}, formatValue(mean), interval && createElement("small", {}, interval));
    },
  }));
}

/**
 * @param {MembershipAttack[]} attacks
 * @param {Element} section
 */
function renderAccuracies(attacks, section) {
  /** @type {[name: string, metric: string, yOffset: number, marker: ScatterTrace["marker"] & {color?: string}][]} */
  const series = [
    ["attack", "accuracy", -0.14, { color: COLORS.vermilion, size: 9 }],
    ["control", "control_accuracy", 0.14, { color: COLORS.blue, size: 8, symbol: "square" }],
    ["chance", "chance", 0, { symbol: "line-ns", size: 14, line: { color: COLORS.black, width: 2 } }],
    [
      "label alone",
      "label_only_accuracy",
      0,
      { symbol: "x-thin", size: 8, line: { color: COLORS.green, width: 2 } },
    ],
  ];
  /** @type {ScatterTrace[]} */
  const traces = series.map(([name, metric, yOffset, marker]) => {
    const estimates = attacks.map((attack) => getEstimate(attack.metrics, metric));
    return {
      name,
      mode: "markers",
      marker,
      x: estimates.map((estimate) => estimate.mean),
      y: attacks.map((_, row) => row + yOffset),
      error_x: { ...createErrorBars(estimates), color: marker.color, visible: yOffset !== 0 },
      hoverinfo: "text",
      hovertext: estimates.map(({ mean }, row) =>
        mean == null ? "" : `${escapeLabel(attacks[row].name)}, ${name}: ${formatPercent(mean)}`,
      ),
    };
  });
  const names = attacks.map((attack) => attack.name);
  const drawFigure = appendFigure(section, "membership-accuracy", "Accuracy beside the control and chance");
  drawFigure({
    traces,
    layout: {
      height: 110 + 44 * Math.min(Math.max(attacks.length, 2), 20),
      xaxis: createAxis("share of right answers", { range: [-0.02, 1.02], tickformat: ".0%" }),
      yaxis: createCategoryAxis("", names, { reversed: true }),
    },
    caption:
      "Bars are 95% intervals. Chance always gives the likeliest answer. “Label alone” knows each node's mix of " +
      "classes, and sees no model.",
  });
}

/**
 * @param {Run} run
 * @param {MembershipAttack[]} attacks
 * @param {Element} section
 */
function renderAttackDetails(run, attacks, section) {
  const propertyList = createElement("dl", { id: "attack-properties", className: "properties" });
  const trialContainer = createElement("div");
  const names = attacks.map((attack) => attack.name);
  const initialIndex = attacks.findIndex((attack) => attack.name === run.strongest_attack);
  const select = createSelect("Attack", names, initialIndex, selectAttack);
  section.append(createElement("div", { className: "toolbar controls" }, select), propertyList);
  const drawRoc = appendFigure(section, "roc", "ROC curve");
  section.append(trialContainer);
  /** @type {Column<MembershipTrial>[]} */
  const trialColumns = [
    { title: "attacker", getValue: (trial) => run.nodes[trial.attacker].name },
    { title: "victims", getValue: (trial) => formatNodeList(run, trial.victims) },
    ...createMetricColumns(run),
  ];

  /** @param {number} index */
  function selectAttack(index) {
    const attack = attacks[index];
    propertyList.replaceChildren(
      ...describeAttack(run, attack).flatMap(([term, text]) => [
        createElement("dt", {}, term),
        createElement("dd", {}, text),
      ]),
    );
    drawRoc(createRocFigure(attack));
    trialContainer.replaceChildren();
    if (attack.trials.length > 1) {
      trialContainer.append(
        createElement("h3", {}, "Each attacker and victim"),
        createTable("trial-table", trialColumns, attack.trials),
      );
    }
  }
  selectAttack(initialIndex);
}

/**
 * Returns pairs of a term and its description.
 * @param {Run} run
 * @param {MembershipAttack} attack A measured attack, whose counts are not null.
 */
function describeAttack(run, attack) {
  const { members, non_members, controls, victims_seen, model_round } =
    /** @type {Record<string, number>} */ (attack.metrics);
  const updateUsage = victims_seen
    ? `An update was used for ${formatPercent(victims_seen)} of the victims.`
    : "No update was used.";
  const [memberCount, nonMemberCount, controlCount] = [members, non_members, controls].map(formatInteger);
  return [
    ["Question", attack.question],
    ["Method", attack.method],
    ["Who", `${formatNodeList(run, attack.nodes)} against ${formatNodeList(run, attack.victims)}`],
    [
      "Model attacked",
      `${attack.target} ${updateUsage} Its last global model was of round ${formatNumber(model_round)}.`,
    ],
    ["Granted", attack.grant ? `${attack.grant}.` : "Nothing."],
    ["Non-members", attack.non_members],
    ["Asked about", `${memberCount} members, ${nonMemberCount} non-members and ${controlCount} controls.`],
  ];
}

/**
 * @param {MembershipAttack} attack
 * @returns {FigureSpec}
 */
function createRocFigure({ name, roc }) {
  /** @type {(traceName: string, column: "tpr" | "control_tpr", line: ScatterTrace["line"]) => ScatterTrace} */
  const createRocTrace = (traceName, column, line) => ({
    name: traceName,
    mode: "lines+markers",
    x: roc.map((point) => point.fpr),
    y: roc.map((point) => point[column] || null), // a logarithmic axis cannot show 0
    line,
    marker: { size: 4 },
    hovertemplate: "%{y:.2%} true positives at %{x:.2%} false",
  });
  const positiveRates = roc
    .flatMap((point) => [point.fpr, point.tpr ?? 0, point.control_tpr ?? 0])
    .filter(Boolean);
  const decadeCount = Math.max(1, Math.ceil(-Math.log10(getMin(positiveRates))));
  const tickvals = createRange(decadeCount + 1).map((exponent) => 10 ** -exponent);
  const ticktext = tickvals.map((rate) => `${formatNumber(100 * rate)}%`);
  /** @type {Plotly.LayoutAxis} */
  const logScale = { type: "log", range: [-decadeCount, 0.04], tickvals, ticktext, constrain: "domain" };
  const diagonal = [10 ** -decadeCount, 1];
  return {
    traces: [
      createRocTrace("attack", "tpr", { color: COLORS.vermilion }),
      createRocTrace("control", "control_tpr", { color: COLORS.blue, dash: "dash" }),
      {
        name: "chance",
        mode: "lines",
        x: diagonal,
        y: diagonal,
        line: { color: COLORS.gray, dash: "dot", width: 1.5 },
        hoverinfo: "skip",
      },
    ],
    layout: {
      height: 480,
      // The attack's name is in the legend, so that an exported SVG includes it.
      legend: { title: { text: escapeLabel(truncateMiddle(name, 60)) }, x: 0.76, y: 0, yanchor: "bottom" },
      margin: { l: 60, r: 20, t: 16, b: 44 },
      xaxis: createAxis("false-positive rate", logScale),
      yaxis: createAxis("true-positive rate", { ...logScale, scaleanchor: "x" }),
    },
    caption:
      "Both axes are logarithmic, since an attack that is sure of a few members does harm whatever its average. " +
      "A curve starts where there are enough negatives to measure it, and a rate of zero is not drawn.",
  };
}
