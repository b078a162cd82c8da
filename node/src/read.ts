// One call of `get`, and what the server says to it.
import type { ReadOptions } from "./options.js";

export interface Read {
  /** With the client's prefix. */
  key: string;
  load: () => unknown;
  options: ReadOptions<never>;
  /** The `tick` at which the call began. */
  began: number;
}

/** A row as JSON, or null if there is no such row. */
export type Data = string | null;

/** `outage` is the client's own verdict: Redis could give neither a value nor a lease. */
export type Verdict = "hit" | "stale" | "negative" | "filtered" | "miss" | "busy" | "failed" | "outage";
export type Reply = readonly [verdict: Verdict, data: Data, token: number, ms: number];

export function isAnswer([verdict]: Reply): boolean {
  return verdict === "hit" || verdict === "stale" || verdict === "negative" || verdict === "filtered";
}
