// The data that `sweep/page.py` embeds in a sweep report.

import type { Unit } from "#report/common/format.js";

export interface Sweep {
  /** The swept scenario keys. */
  keys: string[];
  cases: string[];
  points: Point[];
  means: MeanRow[];
  /** For each swept key, pairs of a value and its abbreviation. */
  abbreviations: Record<string, [string, string][]>;
  /** The metrics that have a mean in at least one setting. */
  metrics: string[];
  units: Record<string, Unit>;
  default_metric: string | null;
  /** The default x and y metrics, or null if there is no scatter plot. */
  scatter_metrics: [string, string] | null;
  leakage_metrics: string[];
  /** The pseudo-metric that selects all of `leakage_metrics`. */
  all_leakage_metric: string;
}

export type SweptValue = string | number | boolean | null;

export interface Setting {
  case: string | null;
  swept: Record<string, SweptValue>;
}

/** One run: a setting and a seed. */
export interface Point extends Setting {
  directory: string | null;
  report_url: string | null;
  status: string;
  reason: string | null;
  summary: Record<string, unknown>;
}

/** A mean across `count` seeds, with its 95% t interval. */
export interface MeanEstimate {
  mean: number;
  low: number | null;
  high: number | null;
  count: number;
}

export interface MeanRow extends Setting {
  /** Has only the metrics that this setting measured. */
  estimates: Partial<Record<string, MeanEstimate>>;
}
