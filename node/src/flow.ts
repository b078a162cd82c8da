// The read loop: act on the server's verdict until there is a row.
import { setTimeout as sleep } from "node:timers/promises";
import type { Asker } from "./asker.js";
import type { DirectLoads } from "./direct.js";
import type { Warn } from "./errors.js";
import { Flight } from "./flights.js";
import type { Loader } from "./loader.js";
import { LEASE, MAX_LOAD } from "./options.js";
import { type Data, isAnswer, type Read, type Reply } from "./read.js";

const LONGEST_WAIT = 10;
const [SHORTEST_POLL_MS, LONGEST_POLL_MS] = [5, 100];
const MOST_POLLS_PER_MS = 5;

export class Flow {
  readonly #loads = new Map<string, Flight<Reply>>();
  readonly #waits = new Map<string, Flight<Reply>>();

  constructor(
    private readonly asker: Asker,
    private readonly loader: Loader,
    private readonly direct: DirectLoads,
    private readonly warn: Warn,
  ) {}

  async settle(read: Read, reply: Reply): Promise<Data> {
    const [verdict, data, token] = reply;
    if (verdict === "miss") return this.#load(read, token);
    if (verdict === "busy") return this.#wait(read, reply);
    if (!isAnswer(reply)) return this.direct.load(read, reply);
    if (!token) return data;
    return this.#load(read, token).catch((error) => {
      this.warn(`could not refresh ${read.key}`, error);
      return data;
    });
  }

  /** Its followers ask the server again if the lease is lost, since a newer load may end sooner. */
  async #load(read: Read, token: number): Promise<Data> {
    this.#loads.get(read.key)?.finish();
    const flight = new Flight(this.#loads, read.key);
    try {
      flight.start(read.options.maxLoad ?? MAX_LOAD);
      const data = await this.loader.fill(read, token, () => flight.finish());
      flight.finish(["hit", data, 0, 0]);
      return data;
    } finally {
      flight.finish();
    }
  }

  /** It waits for the load that is under way and for one more, in case that one hangs. Then it loads. */
  async #wait(read: Read, reply: Reply): Promise<Data> {
    const { lease = LEASE, maxLoad = MAX_LOAD, neverStale = false } = read.options;
    const deadline = performance.now() + 2000 * (maxLoad + lease);
    const name = `${neverStale} ${read.key}`;
    this.loader.enclosing(read.key);
    // A load that loses its lease still answers those who began before it. Otherwise a key that is
    // invalidated faster than it loads would send them from one load to the next without end.
    const shared: Promise<Reply>[] = [];
    while (reply[0] === "busy") {
      if (performance.now() >= deadline) return this.direct.load(read, reply);
      const load = this.#loads.get(read.key);
      if (load && read.began < load.started) shared.push(load.outcome);
      const led = load ?? this.#waits.get(name);
      if (led) reply = (await Promise.race([led.follow(read.began), ...shared])) ?? (await this.#ask(read));
      else reply = await this.#waitInServer(read, new Flight(this.#waits, name), deadline);
    }
    return this.settle(read, reply);
  }

  /** If there is no connection to wait on, `busy` comes back at once, and this polls ever more slowly. */
  async #waitInServer(read: Read, flight: Flight<Reply>, deadline: number): Promise<Reply> {
    const since = performance.now();
    try {
      for (;;) {
        flight.start();
        const seconds = Math.max(Math.ceil(deadline - performance.now()), 1) / 1000;
        const reply = await this.#ask(read, Math.min(seconds, LONGEST_WAIT));
        const [verdict, data, , ms] = reply;
        if (verdict !== "busy" && verdict !== "miss") flight.finish([verdict, data, 0, ms]);
        if (verdict !== "busy" || performance.now() >= deadline) return reply;
        const pause = Math.min(SHORTEST_POLL_MS + (performance.now() - since) / 10, LONGEST_POLL_MS);
        await sleep(Math.max(pause, this.#waits.size / MOST_POLLS_PER_MS));
      }
    } finally {
      flight.finish();
    }
  }

  async #ask(read: Read, wait = 0): Promise<Reply> {
    const reply = await this.asker.ask(read, wait).catch((error) => this.asker.without(read, error));
    return typeof reply === "string" ? ["hit", reply, 0, 0] : reply;
  }
}
