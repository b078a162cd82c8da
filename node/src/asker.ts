// Gets the server's verdict on a key.
import { ignoreOutage } from "./errors.js";
import { LEASE } from "./options.js";
import type { Outbox } from "./outbox.js";
import { isAnswer, type Read, type Reply } from "./read.js";
import type { Router } from "./router.js";

const OUTAGE: Reply = ["outage", null, 0, 0];
const MOST_KNOWN = 10_000;

export class Asker {
  /** On Cluster, keys that lately had a value. They skip the filter, so that they are refreshed ahead. */
  readonly #known = new Set<string>();

  constructor(
    private readonly router: Router,
    private readonly outbox: Outbox,
    private readonly prefix: string,
  ) {}

  /**
   * A plain hit may come as its bare value. If it rejects, pass the error to `without`. A read that waits
   * has passed the filter already.
   */
  ask(read: Read, wait = 0): Promise<Reply | string> {
    const { key, options } = read;
    if (this.outbox.isBehind(key)) return Promise.resolve(OUTAGE);
    const { ahead = true, lease } = options;
    const isBrief = ahead && !wait;
    // In lower case, which ioredis would otherwise convert to several times for each hit.
    const words = [isBrief ? "cguard.fetch" : "CGUARD.GET", key];
    if (!isBrief || lease !== undefined) words.push("LEASE", String(lease ?? LEASE));
    if (!isBrief && ahead) words.push("AHEAD");
    if (options.neverStale) words.push("NOSTALE");
    if (options.filter !== undefined && !wait) {
      if (this.router.isCluster) return this.#askAcrossSlots(read, words);
      words.push("FILTER", this.prefix + options.filter, String(options.item));
    }
    return this.router.call(words, wait) as Promise<Reply | string>;
  }

  /** What is to be had after `ask` has failed. A server that refuses writes still serves hits. */
  async without(read: Read, error: unknown): Promise<Reply> {
    ignoreOutage(error);
    if (this.outbox.isBehind(read.key)) return OUTAGE;
    return (await this.#peek(read, "reads").catch(ignoreOutage)) ?? OUTAGE;
  }

  /** One command cannot name keys in two slots, so the entry, the filter and the lease take one each. */
  async #askAcrossSlots(read: Read, words: string[]): Promise<Reply | string> {
    const seen = this.#known.has(read.key) ? undefined : await this.#peek(read, "main");
    const reply = seen && seen[0] !== "stale" ? seen : ((await this.router.call(words)) as Reply | string);
    if (this.#known.size >= MOST_KNOWN) this.#known.clear();
    if (typeof reply !== "string" && reply[1] === null) this.#known.delete(read.key);
    else this.#known.add(read.key);
    return reply;
  }

  /** The answer that the entry or the filter gives with no write, if any. */
  async #peek({ key, options }: Read, link: "main" | "reads"): Promise<Reply | undefined> {
    const get = ["CGUARD.GET_RO", key, ...(options.neverStale ? ["NOSTALE"] : [])];
    const reply = (await this.router.call(get, 0, link)) as Reply;
    if (isAnswer(reply)) return reply;
    if (options.filter === undefined) return undefined;
    const check = ["CGUARD.BF.CHECK", this.prefix + options.filter, String(options.item)];
    const passes = (await this.router.call(check, 0, link).catch(ignoreOutage)) as number[] | undefined;
    return passes?.[0] === 0 ? ["filtered", null, 0, 0] : undefined;
  }
}
