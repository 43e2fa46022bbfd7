// Tables of a run's records: the updates of one round, the ledger's blocks and the incidents.

import { createRange } from "#report/common/arrays.js";
import { appendSection, createCaption, createElement } from "#report/common/dom.js";
import { formatInteger, truncateMiddle } from "#report/common/format.js";
import { createFieldColumn, createNonzeroCountColumn, createTable } from "#report/common/table.js";
import { formatNodeList, getRoundEnd } from "#report/run/queries.js";

/** @import { Column } from "#report/common/table.js" */
/** @import { Block, DefenseReport, Incident, Run } from "./types.js" */

const MAX_JSON_LENGTH = 400;

/** @param {unknown} value */
function formatJsonValue(value) {
  if (typeof value === "number")
    return String(Number.isInteger(value) ? value : Number(value.toPrecision(6)));
  return typeof value === "string" ? value : truncateMiddle(JSON.stringify(value), MAX_JSON_LENGTH);
}

/** @param {[string, unknown][]} entries */
const formatEntries = (entries) =>
  entries.map(([name, value]) => `${name} = ${formatJsonValue(value)}`).join(", ");

/** @param {number} seconds */
const formatTimestamp = (seconds) => `${seconds.toFixed(3)} s`;

/** @param {string} hash */
const renderHash = (hash) => createElement("code", { title: hash }, hash.slice(0, 16));

/**
 * @param {DefenseReport} step
 * @param {unknown} diagnostic
 * @returns {diagnostic is unknown[]}
 */
const hasValuePerUpdate = (step, diagnostic) =>
  Array.isArray(diagnostic) && diagnostic.length === step.senders.length;

/**
 * @param {Run} run
 * @param {DefenseReport} step
 */
function describeDefenseStep(run, step) {
  const rejections = step.rejected?.length ? `, rejecting ${formatNodeList(run, step.rejected)}` : "";
  const diagnostics = Object.entries(step.diagnostics).filter(
    ([, value]) => value != null && !hasValuePerUpdate(step, value),
  );
  return `${step.kind} ${step.acted ? "acted" : "did not act"}${rejections}. ${formatEntries(diagnostics)}`;
}

/**
 * Returns a heading, a caption for each defense step, and a table with one row for each update.
 * @param {Run} run
 * @param {number} round
 */
export function createUpdateRecords(run, round) {
  const updates = run.updates[round - 1];
  const steps = run.defenses[round] ?? [];
  /** @type {Column<number>[]} */
  const columns = [
    { title: "node", getValue: (index) => run.nodes[updates.node[index]].name },
    { title: "verdict", getValue: (index) => updates.verdict[index] },
    { title: "poisoned", getValue: (index) => (run.attacks.length ? updates.poisoned[index] : null) },
    { title: "score", getValue: (index) => updates.score[index] },
    { title: "local loss", getValue: (index) => updates.local_loss?.[index] },
  ];
  for (const step of steps) {
    for (const [name, values] of Object.entries(step.diagnostics)) {
      if (!hasValuePerUpdate(step, values)) continue;
      columns.push({
        title: `${step.kind}: ${name}`,
        getValue: (index) => values[step.senders.indexOf(updates.node[index])],
        renderValue: formatJsonValue,
      });
    }
  }
  return [
    createElement("h3", {}, "The round's updates"),
    ...steps.map((step) => createCaption(describeDefenseStep(run, step))),
    createTable("update-table", columns, createRange(updates.node.length)),
  ];
}

/** @param {Run} run */
export function renderLedgerSection(run) {
  if (!run.blocks.length) return;
  /** @type {Column<Block>[]} */
  const columns = [
    createFieldColumn("round"),
    { title: "block", getValue: (block) => block.hash, renderValue: renderHash },
    {
      title: "committed at",
      getValue: (block) => getRoundEnd(run, block.round),
      renderValue: formatTimestamp,
    },
    { title: "aggregator", getValue: (block) => run.nodes[block.aggregator].name },
    { title: "attempts", getValue: (block) => run.rounds[block.round - 1].attempts },
    createFieldColumn("signatures"),
    createFieldColumn("updates"),
    createFieldColumn("accepted"),
    createNonzeroCountColumn("rejected", run.blocks),
    createNonzeroCountColumn("refused", run.blocks),
    createNonzeroCountColumn("evidence", run.blocks),
    createFieldColumn("skipped"),
    { title: "model", getValue: (block) => run.summary.model_hash && block.model, renderValue: renderHash },
  ];
  appendSection("ledger", "Ledger").append(
    createCaption(
      "The blocks as ledger.jsonl states them. This page checks no signature; “swarm verify” does.",
    ),
    createTable("block-table", columns, run.blocks),
  );
}

/** @param {Run} run */
export function renderIncidentSection(run) {
  if (!run.incidents.length) return;
  /** @type {Column<Incident>[]} */
  const columns = [
    { title: "at", getValue: (incident) => incident.seconds, renderValue: formatTimestamp },
    createFieldColumn("round"),
    createFieldColumn("event"),
    {
      title: "details",
      getValue: ({ seconds, event, round, ...details }) => formatEntries(Object.entries(details)),
    },
  ];
  const [listedCount, totalCount] = [run.incidents.length, run.incident_count];
  appendSection("incidents", "Incidents").append(
    createCaption(
      "Faults, timeouts, new attempts and refusals, from events.jsonl. Nodes go by number, and attempts count from 0." +
        (totalCount > listedCount
          ? ` These are the first ${formatInteger(listedCount)} of ${formatInteger(totalCount)}.`
          : ""),
    ),
    createTable("incident-table", columns, run.incidents),
  );
}
