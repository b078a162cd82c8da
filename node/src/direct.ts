// Loads without a lease, whose rows are not stored. They keep callers answered during an outage, during a
// backoff, and after a wait that has lasted too long.
import { Flight } from "./flights.js";
import { type Loader, serialize } from "./loader.js";
import { MAX_LOAD } from "./options.js";
import { Queue } from "./queue.js";
import type { Data, Read, Reply } from "./read.js";

/** A caller takes the error once so many loads that it shared have failed. */
const SHARED_TRIES = 3;

type Outcome = { data: Data } | { error: unknown };

export class DirectLoads {
  readonly #flights = new Map<string, Flight<Outcome>>();
  /** Each function gives a turn, unless its caller has gone ahead without one. */
  readonly #queue = new Queue<() => boolean>();

  constructor(
    private readonly loader: Loader,
    private freeTurns: number,
  ) {}

  async load(read: Read, cause: Reply): Promise<Data> {
    // What a loader reads needs no further turn, and must not follow a caller who is waiting for one.
    const hasTurn = this.loader.enclosing(read.key).some((load) => load.hasTurn);
    const isFailing = cause[0] === "failed";
    const name = `${cause[0]} ${hasTurn} ${read.key}`;
    for (let failures = 0; ; ) {
      if (isFailing) this.loader.throwRecentFailure(read.key);
      const flight = this.#flights.get(name);
      // A caller who may not share a load starts another, unless the origin is failing.
      if (!flight || (flight.started < read.began && !isFailing)) {
        return this.#lead(read, cause, new Flight(this.#flights, name), hasTurn);
      }
      const outcome = await flight.follow(read.began);
      if (outcome && "data" in outcome) return outcome.data;
      if (outcome && ++failures === SHARED_TRIES) throw outcome.error;
    }
  }

  async #lead(
    read: Read,
    [verdict, , , ms]: Reply,
    flight: Flight<Outcome>,
    hasTurn: boolean,
  ): Promise<Data> {
    const { maxLoad = MAX_LOAD } = read.options;
    const tookTurn = verdict === "outage" && !hasTurn && (await this.#takeTurn(maxLoad));
    try {
      flight.start(maxLoad);
      const row = await this.loader.call(
        read,
        hasTurn || tookTurn,
        verdict === "failed" ? Math.max(ms, 1) : 0,
      );
      const data = serialize(read.key, row);
      flight.finish({ data });
      return data;
    } catch (error) {
      flight.finish({ error });
      throw error;
    } finally {
      if (tookTurn) this.#passTurn();
    }
  }

  /** False if there is none within `seconds`. The caller then goes ahead: loads that take so long are hung. */
  async #takeTurn(seconds: number): Promise<boolean> {
    if (this.freeTurns > 0) return this.freeTurns-- > 0;
    return new Promise((resolve) => {
      let isWaiting = true;
      const timer = setTimeout(() => {
        isWaiting = false;
        resolve(false);
      }, seconds * 1000);
      this.#queue.push(() => {
        clearTimeout(timer);
        resolve(true);
        return isWaiting;
      });
    });
  }

  #passTurn(): void {
    for (let give = this.#queue.shift(); give; give = this.#queue.shift()) if (give()) return;
    this.freeTurns++;
  }
}
