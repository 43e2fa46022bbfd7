// The Privacy section: the entropy trace, and each node's differential-privacy ε.

import { groupConsecutive } from "#report/common/arrays.js";
import { createAxis, createCategoryAxis } from "#report/common/axes.js";
import { appendSection } from "#report/common/dom.js";
import { appendFigure, HOVER_TEXT_ONLY } from "#report/common/figure.js";
import { escapeLabel, formatInteger, formatNumber } from "#report/common/format.js";
import { COLORS } from "#report/common/palette.js";
import { annotateFigure, formatRoundRange } from "#report/run/annotations.js";
import { createRoundTrace } from "#report/run/learning.js";
import { formatNodeList, getMembers } from "#report/run/queries.js";

/** @import { BarTrace } from "#report/common/figure.js" */
/** @import { Annotation } from "#report/run/annotations.js" */
/** @import { EntropyTrace, PrivacyConfig, Run } from "./types.js" */

/**
 * @param {Run} run
 * @param {Annotation[]} annotations
 */
export function renderPrivacySection(run, annotations) {
  const entropyTrace = run.rounds.some((row) => row.trace_entropy != null) ? run.trace : null;
  if (!entropyTrace && !run.privacy) return;
  const section = appendSection("privacy", "Privacy");
  if (entropyTrace) renderEntropyTrace(run, entropyTrace, annotations, section);
  if (run.privacy) renderEpsilons(run, run.privacy, section);
}

/**
 * @param {Run} run
 * @param {EntropyTrace} entropyTrace
 * @param {Annotation[]} annotations
 * @param {Element} section
 */
function renderEntropyTrace(run, { node, sample_count, rounds }, annotations, section) {
  const owner = formatNodeList(run, [node]);
  const memberRanges = groupConsecutive(rounds.filter((round) => round <= run.rounds.length));
  /** @type {Annotation[]} */
  const memberAnnotations = memberRanges.map(([first, last]) => ({
    lane: "in the node's data",
    color: COLORS.blue,
    text: `in the data of ${owner}, ${formatRoundRange(first, last)}`,
    round: [first - 0.5, last + 0.5],
    time: null,
  }));
  const drawFigure = appendFigure(section, "entropy-trace", "Entropy trace");
  drawFigure(
    annotateFigure(run, [...memberAnnotations, ...annotations], "round", {
      traces: [
        createRoundTrace(run, "traced samples", "trace_entropy", { color: COLORS.blue }),
        createRoundTrace(run, "control", "trace_control_entropy", { color: COLORS.gray, dash: "dash" }),
      ],
      layout: {
        yaxis: createAxis("mean entropy (nats)", { rangemode: "tozero" }),
        shapes: memberRanges.map(([first, last]) => ({
          type: "rect",
          x0: first - 0.5,
          x1: last + 0.5,
          yref: "y domain",
          y0: 0,
          y1: 1,
          layer: "below",
          line: { width: 0 },
          fillcolor: `${COLORS.blue}1a`,
        })),
      },
      caption:
        `How unsure each global model is of ${formatInteger(sample_count)} samples that are in the data of ` +
        `${owner} only in the shaded rounds. The control is as many of its samples that were never trained ` +
        "on. Both fall as the model learns, so only a change in the gap between them shows membership.",
    }),
  );
}

/**
 * @param {Run} run
 * @param {PrivacyConfig} config
 * @param {Element} section
 */
function renderEpsilons(run, { kind, clip, noise, delta }, section) {
  const members = getMembers(run);
  const names = members.map((node) => node.name);
  const unboundedIds = members.filter((node) => node.epsilon == null).map((node) => node.node);
  /** @type {BarTrace} */
  const trace = {
    type: "bar",
    name: "epsilon",
    marker: { color: COLORS.blue },
    y: members.map((node) => node.epsilon ?? null),
    ...HOVER_TEXT_ONLY,
    hovertext: members.map(
      (node) => `${escapeLabel(node.name)}: ε = ${formatNumber(node.epsilon ?? Infinity)}`,
    ),
  };
  const drawFigure = appendFigure(section, "epsilon", "Each node's ε");
  drawFigure({
    traces: unboundedIds.length < members.length ? [trace] : [],
    layout: {
      height: 260,
      showlegend: false,
      xaxis: createCategoryAxis("node", names),
      yaxis: createAxis("ε"),
    },
    caption:
      `The privacy that each node spent over the run, at δ = ${delta}, under ${kind} with clip ${clip} and ` +
      `noise ${noise}. Lower is more private.` +
      (unboundedIds.length
        ? ` There is no bound for ${formatNodeList(run, unboundedIds)}, for lack of noise.`
        : ""),
  });
}
