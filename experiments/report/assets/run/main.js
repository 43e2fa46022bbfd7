// The entry point of a run report.

import { createRoundSelector } from "#report/common/controls.js";
import { appendSection, createElement } from "#report/common/dom.js";
import { formatSeconds } from "#report/common/format.js";
import { loadPage } from "#report/common/page.js";
import { createAnnotations } from "#report/run/annotations.js";
import { renderLearningSection } from "#report/run/learning.js";
import { renderMembershipSection } from "#report/run/membership.js";
import { renderNodeSection } from "#report/run/nodes.js";
import { renderPrivacySection } from "#report/run/privacy.js";
import { createUpdateRecords, renderIncidentSection, renderLedgerSection } from "#report/run/records.js";
import { appendTimeline } from "#report/run/timeline.js";
import { renderTimingSection } from "#report/run/timing.js";
import { appendTopology } from "#report/run/topology.js";
import { renderVerdictSection } from "#report/run/verdicts.js";

/** @import { Run } from "./types.js" */

/** @param {Run} run */
function renderRunReport(run) {
  if (run.rounds.length) {
    const annotations = createAnnotations(run);
    renderLearningSection(run, annotations);
    renderMembershipSection(run);
    renderPrivacySection(run, annotations);
    renderTimingSection(run, annotations);
    renderVerdictSection(run);
    renderRoundSection(run);
  } else {
    const drawTopology = appendTopology(run, appendSection("network", "Network"));
    drawTopology(0);
    renderMembershipSection(run);
    renderPrivacySection(run, []);
  }
  renderNodeSection(run);
  renderLedgerSection(run);
  renderIncidentSection(run);
}

/** @param {Run} run */
function renderRoundSection(run) {
  const section = appendSection("rounds", "Round by round");
  const initialRound = selectInitialRound(run);
  const description = createElement("p", { id: "round-description" });
  section.append(createRoundSelector(run.rounds.length, initialRound, renderRound), description);
  const drawTopology = appendTopology(run, section);
  const drawTimeline = appendTimeline(run, section);
  const recordContainer = section.appendChild(createElement("div"));

  /** @param {number} round */
  function renderRound(round) {
    description.textContent = describeRound(run, round);
    drawTopology(round);
    drawTimeline(round);
    recordContainer.replaceChildren(...createUpdateRecords(run, round));
  }
  renderRound(initialRound);
}

/** Prefers the first round with timestamps and a failed attempt or a poisoned update. @param {Run} run */
function selectInitialRound(run) {
  const row = run.rounds.find(({ round, attempts }) => {
    const { timestamps, poisoned } = run.updates[round - 1];
    return timestamps && (attempts > 1 || poisoned.includes(true));
  });
  return row?.round ?? 1;
}

/**
 * @param {Run} run
 * @param {number} round
 */
function describeRound(run, round) {
  const { round_seconds, attempts, aggregator, waited_for, verdict_counts } = run.rounds[round - 1];
  const verdicts = Object.entries(verdict_counts)
    .filter(([, count]) => count)
    .map(([verdict, count]) => `${count} ${verdict}`);
  const skipReason = run.blocks[round - 1].skipped;
  return (
    `Round ${round} took ${formatSeconds(round_seconds)} and ${attempts} attempt${attempts > 1 ? "s" : ""}. ` +
    `Node ${run.nodes[aggregator].name} aggregated, and node ${run.nodes[waited_for].name} was waited for. ` +
    (skipReason ? `The defense could not run: ${skipReason}.` : `Updates: ${verdicts.join(", ")}.`)
  );
}

await loadPage(renderRunReport);
