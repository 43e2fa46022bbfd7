// The data that `run/page.py` embeds in a run report. Arrays by round are indexed by `round - 1`.

import type { Unit } from "#report/common/format.js";

export interface Run {
  summary: Summary;
  rounds: RoundRow[];
  updates: RoundUpdates[];
  commits: Commit[];
  blocks: Block[];
  nodes: NodeRow[];
  /** The unit of each column of nodes.csv. */
  node_units: Record<string, Unit>;
  /** The display label of each plotted column of rounds.csv. */
  labels: Record<string, string>;
  /** Null if the network has too many links to record. */
  links: [number, number][] | null;
  /** One round in `detail_stride` has timings, local losses and diagnostics. */
  detail_stride: number;
  attacks: { kind: string; nodes: number[]; round_ranges: [number, number][] }[];
  /** By round number. */
  defenses: Record<number, DefenseReport[]>;
  /** The number of updates received, by receiver and then by sender. */
  receipts: Record<number, Record<number, number>>;
  faults: (TimeInterval & { kind: string; nodes: number[] | null })[];
  outages: (TimeInterval & { nodes: number[] })[];
  incidents: Incident[];
  /** The number of incidents before truncation. */
  incident_count: number;
  membership: MembershipAttack[];
  membership_units: Record<string, Unit>;
  strongest_attack: string | null;
  trace: EntropyTrace | null;
  privacy: PrivacyConfig | null;
}

export interface Summary {
  simulated_seconds: number;
  attack_success: number | null;
  attack_free_success?: number | null;
  model_hash: string | null;
}

/** In simulated seconds. `end` is null if the interval outlasts the run. */
export interface TimeInterval {
  start: number;
  end: number | null;
}

export type Phase = "distribution" | "training" | "upload" | "waiting" | "agreement";

export type RoundMetric =
  | "accuracy"
  | "balanced_accuracy"
  | "attack_success"
  | "attack_free_success"
  | "divergence"
  | "trace_entropy"
  | "trace_control_entropy";

export interface RoundRow
  extends Record<`${Phase}_seconds`, number>,
    Partial<Record<RoundMetric, number | null>> {
  round: number;
  aggregator: number;
  attempts: number;
  waited_for: number;
  committed_at_seconds: number;
  round_seconds: number;
  defense_active: boolean;
  tampered: boolean;
  verdict_counts: Record<string, number>;
}

/** The updates of one round, as columns. */
export interface RoundUpdates {
  node: number[];
  verdict: string[];
  poisoned: boolean[];
  score: (number | null)[];
  local_loss?: (number | null)[];
  /** In simulated seconds. */
  timestamps?: Record<"started" | "trained" | "received", (number | null)[]>;
}

export type LinkLoad = [source: number, target: number, byteCount: number];

export interface Commit {
  committee: number[];
  /** In descending order of bytes. */
  links: LinkLoad[];
}

export interface Block
  extends Record<"updates" | "accepted" | "rejected" | "refused" | "evidence" | "signatures", number> {
  round: number;
  hash: string;
  model: string;
  aggregator: number;
  skipped: string | null;
}

export interface NodeRow
  extends Record<"called" | "late" | "absent" | "censored" | "waited_for" | "updates_received", number> {
  node: number;
  name: string;
  role: string;
  up: boolean;
  epsilon?: number | null;
  [column: string]: unknown;
}

export interface DefenseReport {
  kind: string;
  acted: boolean;
  senders: number[];
  rejected: number[] | null;
  diagnostics: Record<string, unknown>;
}

export interface Incident {
  seconds: number;
  event: string;
  round?: number;
  [detail: string]: unknown;
}

export type MembershipMetrics = Record<string, number | null>;

export interface MembershipTrial {
  attacker: number;
  victims: number[];
  metrics: MembershipMetrics;
}

export interface MembershipAttack {
  name: string;
  method: string;
  nodes: number[];
  victims: number[];
  /** Describes the reference samples that the scenario grants the attacker. */
  grant: string | null;
  target: string;
  question: string;
  non_members: string;
  metrics: MembershipMetrics;
  trials: MembershipTrial[];
  roc: { fpr: number; tpr: number | null; control_tpr: number | null }[];
}

export interface EntropyTrace {
  node: number;
  sample_count: number;
  rounds: number[];
}

export type PrivacyConfig = Record<"kind" | "clip" | "noise" | "delta", string>;
