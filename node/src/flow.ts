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

export class Flow {
  readonly #waits = new Map<string, Flight<Reply>>();

  constructor(
    private readonly asker: Asker,
    private readonly loader: Loader,
    private readonly direct: DirectLoads,
    private readonly warn: Warn,
  ) {}

  async settle(read: Read, reply: Reply): Promise<Data> {
    const [verdict, data, token] = reply;
    if (verdict === "miss") return this.loader.fill(read, token);
    if (verdict === "busy") return this.#wait(read, reply);
    if (!isAnswer(reply)) return this.direct.load(read, reply);
    if (!token) return data;
    return this.loader.fill(read, token).catch((error) => {
      this.warn(`could not refresh ${read.key}`, error);
      return data;
    });
  }

  /** It waits for the load that is under way and for one more, in case that one hangs. Then it loads. */
  async #wait(read: Read, busy: Reply): Promise<Data> {
    const { lease = LEASE, maxLoad = MAX_LOAD, neverStale = false } = read.options;
    const deadline = performance.now() + 2000 * (maxLoad + lease);
    const name = `${neverStale} ${read.key}`;
    this.loader.enclosing(read.key);
    while (performance.now() < deadline) {
      const led = this.#waits.get(name);
      if (led) {
        const shared = await led.follow(read.began);
        if (shared) return this.settle(read, shared);
        continue;
      }
      const flight = new Flight(this.#waits, name);
      try {
        const reply = await this.#waitInServer(read, flight, deadline);
        if (reply[0] === "busy") break;
        if (reply[0] !== "miss") {
          flight.finish([reply[0], reply[1], 0, reply[3]]);
          return await this.settle(read, reply);
        }
        flight.close();
        flight.start(maxLoad);
        const data = await this.loader.fill(read, reply[2]);
        flight.finish(["hit", data, 0, 0]);
        return data;
      } finally {
        flight.finish();
      }
    }
    return this.direct.load(read, busy);
  }

  /** If there is no connection to wait on, `busy` comes back at once, and this polls ever more slowly. */
  async #waitInServer(read: Read, flight: Flight<Reply>, deadline: number): Promise<Reply> {
    const since = performance.now();
    for (;;) {
      const seconds = Math.max(Math.ceil(deadline - performance.now()), 1) / 1000;
      flight.start();
      const waiting = this.asker.ask(read, Math.min(seconds, LONGEST_WAIT)) as Promise<Reply>;
      const reply = await waiting.catch((error) => this.asker.without(read, error));
      if (reply[0] !== "busy" || performance.now() >= deadline) return reply;
      await sleep(Math.min(SHORTEST_POLL_MS + (performance.now() - since) / 10, LONGEST_POLL_MS));
    }
  }
}
