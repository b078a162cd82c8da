// Calls the application's loader, and ends its lease with a fill, a failure or a release.
import { AsyncLocalStorage } from "node:async_hooks";
import { SerializationError, type Warn } from "./errors.js";
import { LEASE, MAX_LOAD, option, tagNames } from "./options.js";
import type { Data, Read } from "./read.js";
import type { Router } from "./router.js";

const MOST_FAILURES = 4096;
/** With more loads running, renewals grow longer, so that their rate stays bounded. */
const LOADS_PER_LEASE = 1000;
const QUIET_MS = 10_000;

/** A call of a loader. Work that it started may outlive it. */
interface Load {
  key: string;
  hasTurn: boolean;
  isRunning: boolean;
}

export class Loader {
  readonly #enclosing = new AsyncLocalStorage<Load[]>();
  #running = 0;
  #quietUntil = 0;
  /** For keys that the server backs off from: the error of this process's last try, and how long it stands. */
  readonly #failures = new Map<string, { error: unknown; backoff: number; until: number }>();

  constructor(
    private readonly router: Router,
    private readonly prefix: string,
    private readonly warn: Warn,
  ) {}

  /** The loads that the calling code runs inside of. It throws if one of them is for `key`. */
  enclosing(key: string): Load[] {
    const loads = this.#enclosing.getStore()?.filter((load) => load.isRunning) ?? [];
    if (loads.some((load) => load.key === key)) {
      throw new RangeError(`the loader of ${key} reads that same key: a recursion`);
    }
    return loads;
  }

  throwRecentFailure(key: string): void {
    const failure = this.#failures.get(key);
    if (failure && performance.now() < failure.until) throw failure.error;
  }

  /** The row. If the server is backing off for `backoff` ms, a failure stands that long and one load more. */
  async call({ key, load: loader }: Read, hasTurn = false, backoff = 0): Promise<unknown> {
    const [load, started] = [{ key, hasTurn, isRunning: true }, performance.now()];
    const loads = [...this.enclosing(key), load];
    this.#running++;
    try {
      const row = await this.#enclosing.run(loads, loader);
      this.#failures.delete(key);
      return row;
    } catch (error) {
      backoff = Math.max(backoff, this.#failures.get(key)?.backoff ?? 0);
      if (this.#failures.size >= MOST_FAILURES) this.#failures.clear();
      if (backoff)
        this.#failures.set(key, { error, backoff, until: 2 * performance.now() - started + backoff });
      throw error;
    } finally {
      load.isRunning = false;
      if (!--this.#running) this.#enclosing.disable(); // Before Node.js 24 it slows every promise.
    }
  }

  /** Loads under a lease, which is renewed meanwhile, and stores the row. */
  async fill(read: Read, token: number, onLost: () => void): Promise<Data> {
    const { lease = LEASE, maxLoad = MAX_LOAD } = read.options;
    const [key, mine] = [read.key, String(token)];
    const send = (words: string[]) => this.router.call(words).catch(() => undefined);
    const renewUntil = performance.now() + maxLoad * 1000;
    let renewal: NodeJS.Timeout | undefined;
    const renewWithin = (seconds: number) => (renewal = setTimeout(renew, (seconds * 1000) / 3).unref());
    const renew = async () => {
      const seconds = lease * Math.ceil((this.#running + 1) / LOADS_PER_LEASE);
      const isLost =
        performance.now() > renewUntil || (await send(["CGUARD.EXTEND", key, mine, `${seconds}`])) === 0;
      if (isLost) onLost();
      else if (renewal) renewWithin(seconds);
    };
    renewWithin(lease);
    let ending: string[] | undefined = ["CGUARD.FAIL", key, mine];
    try {
      const row = await this.call(read);
      // A row that cannot be stored is a failure too. Otherwise its waiters would each load it, in turn.
      const data = serialize(key, row);
      const store = this.#store(read, token, row, data);
      await this.router.call(store).then(
        () => (ending = undefined),
        (error: Error) => {
          // With no placeholder, waiters learn that the server is full. Otherwise they would load in turn.
          if (error.message.startsWith("OOM ")) ending = ["CGUARD.INVALIDATE", key, "SOFT"];
          if (performance.now() < this.#quietUntil) return;
          this.#quietUntil = performance.now() + QUIET_MS;
          this.warn(`could not cache ${key}`, error);
        },
      );
      return data;
    } finally {
      clearTimeout(renewal);
      renewal = undefined;
      if (ending) await send(ending);
    }
  }

  #store({ key, options }: Read, token: number, row: unknown, data: Data): string[] {
    const { ttl, stale, absenceTtl, jitter, tags = [] } = options;
    const names = tagNames(typeof tags !== "function" ? tags : data ? tags(row as never) : [], this.prefix);
    if (names.length > 1024)
      throw new RangeError(`an entry may have 1024 tags, and ${key} has ${names.length}`);
    const rest = [...option("JITTER", jitter), "TOKEN", String(token)];
    if (names.length) rest.push("TAGS", String(names.length), ...names);
    if (data === null)
      return ["CGUARD.SETNULL", key, absenceTtl ? "EX" : "ATMOST", `${absenceTtl ?? ttl}`, ...rest];
    const window = stale === Infinity ? ["STALE", "FOREVER"] : option("STALE", stale || undefined);
    return ["CGUARD.SET", key, data, "EX", String(ttl), ...window, ...rest];
  }
}

/** It refuses the types that JSON would silently empty. NaN depends on the data, so it is null as usual. */
export function serialize(key: string, row: unknown): Data {
  if (row === null || row === undefined) return null;
  const refuseLoss = (name: string, value: unknown) => {
    if (value instanceof Map || value instanceof Set || (value === row && typeof row === "function")) {
      throw new TypeError(`JSON cannot hold ${String(value).slice(0, 40)}${name && ` in "${name}"`}`);
    }
    return value;
  };
  try {
    return JSON.stringify(row, refuseLoss) ?? null;
  } catch (cause) {
    throw new SerializationError(`cannot serialize the row for ${key}: ${(cause as Error).message}`, {
      cause,
    });
  }
}
