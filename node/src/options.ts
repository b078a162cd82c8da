// What a caller may ask for, and the checks of it. Durations are seconds.
import type { Warn } from "./errors.js";

export type Item = string | number | bigint;
export type Names = string | readonly string[];

export interface ReadOptions<Row = unknown> {
  /** How long a value is fresh. */
  ttl: number;
  /** How long after that it is served while one caller refreshes it. `Infinity` is for ever. */
  stale?: number;
  /** Load or wait rather than take a stale value. */
  neverStale?: boolean;
  /** How long a missing row is remembered. By default the server decides, up to `ttl`. */
  absenceTtl?: number;
  /** The percentage by which a TTL varies. By default the server decides. */
  jitter?: number;
  /** Whether one caller refreshes a hot key shortly before it expires. The default is true. */
  ahead?: boolean;
  /** Names for `invalidateTags`, or a function that takes them from the loaded row. */
  tags?: Names | ((row: Row) => Names);
  /** The key of a filter that is asked about `item` before a load. */
  filter?: string;
  item?: Item;
  /** How soon a killed loader is replaced. The default is 1. */
  lease?: number;
  /** How soon a hung loader is replaced. The default is 30. */
  maxLoad?: number;
}

export interface InvalidateOptions {
  /** Keep the value as a stale one, if it has a stale window. */
  soft?: boolean;
  /** For an origin that lags: what is stored in the next `hold` seconds is dropped when they end. */
  hold?: number;
}

export interface Settings {
  /** How long a server may be silent before it counts as down. The default is 0.8. */
  timeout?: number;
  /** How many loads may run at once while Redis is down. The default is 8. */
  directLoads?: number;
  /** How far into an outage invalidations wait for Redis, before they reject. The default is 5. */
  deliveryTimeout?: number;
  /** Hears of errors that no caller gets, such as a failed refresh. The default prints them. */
  warn?: Warn;
}

export const LEASE = 1;
export const MAX_LOAD = 30;

type Rule = [accepts: (value: unknown) => boolean, wanted: string];
type Rules = Map<string, Rule>;

const isWithin = (value: unknown, least: number, most: number) =>
  typeof value === "number" && value >= least && value <= most;
const TEXT: Rule = [(value) => typeof value === "string", "a string"];
const FLAG: Rule = [(value) => typeof value === "boolean", "true or false"];
const SECONDS: Rule = [(value) => isWithin(value, 0.001, 3e9), "from 0.001 to 3e9 seconds"];
const TIMER: Rule = [(value) => isWithin(value, 0.001, 86400), "from 0.001 to 86400 seconds"];
const ITEM: Rule = [
  (value) => typeof value === "string" || typeof value === "bigint" || Number.isSafeInteger(value),
  "a string or an integer",
];
const rules = (table: Record<string, Rule>): Rules => new Map(Object.entries(table));

export const READ = rules({
  ttl: SECONDS,
  stale: [(value) => value === 0 || value === Infinity || SECONDS[0](value), "0, Infinity or seconds"],
  neverStale: FLAG,
  absenceTtl: SECONDS,
  jitter: [(value) => isWithin(value, 0, 100), "from 0 to 100"],
  ahead: FLAG,
  tags: [
    (value) => Array.isArray(value) || TEXT[0](value) || typeof value === "function",
    "strings or a function",
  ],
  filter: TEXT,
  item: ITEM,
  lease: TIMER,
  maxLoad: TIMER,
});
export const INVALIDATE = rules({ soft: FLAG, hold: SECONDS });
export const CREATED = rules({ filter: TEXT, item: ITEM, hold: SECONDS });
export const SETTINGS = rules({
  timeout: TIMER,
  directLoads: [(value) => Number.isInteger(value) && isWithin(value, 1, Infinity), "a positive integer"],
  deliveryTimeout: [(value) => value === 0 || TIMER[0](value), "from 0 to 86400 seconds"],
  warn: [(value) => typeof value === "function", "a function"],
});

export function check(options: object, known: Rules): void {
  for (const name in options) {
    const value = (options as Record<string, unknown>)[name];
    const rule = known.get(name);
    if (!rule) throw new TypeError(`unknown option ${name}; the options are ${[...known.keys()].join(", ")}`);
    if (value !== undefined && !rule[0](value)) {
      throw new TypeError(`${name} must be ${rule[1]}, not the ${typeof value} ${String(value)}`);
    }
  }
}

/** The server's names for the tags. */
export function tagNames(tags: Names, prefix: string): string[] {
  return [...new Set([tags].flat())].map((tag) => {
    if (typeof tag !== "string")
      throw new TypeError(`a tag must be a string, as in "cat:7", not ${String(tag)}`);
    if (Buffer.byteLength(prefix + tag) <= 1024) return prefix + tag;
    throw new RangeError(`the tag ${tag.slice(0, 40)}... is longer than 1024 bytes`);
  });
}

export function option(word: string, value: number | undefined): string[] {
  return value === undefined ? [] : [word, String(value)];
}
