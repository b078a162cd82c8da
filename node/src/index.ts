import { Asker } from "./asker.js";
import { DirectLoads } from "./direct.js";
import { ignoreOutage, neverThrowing, SerializationError } from "./errors.js";
import { tick } from "./flights.js";
import { Flow } from "./flow.js";
import { type Client, libraryOf } from "./libraries.js";
import { Loader } from "./loader.js";
import type { InvalidateOptions, Item, Names, ReadOptions, Settings } from "./options.js";
import { CREATED, check, INVALIDATE, option, READ, SETTINGS, tagNames } from "./options.js";
import { Outbox } from "./outbox.js";
import type { Read, Reply } from "./read.js";
import { Router } from "./router.js";

export { ModuleMissing, NotDelivered, SerializationError, Unavailable } from "./errors.js";
export type { Client, InvalidateOptions, ReadOptions, Settings };

/** A row as it comes back from JSON: a `Date` is a string, and a missing row is null. */
export type Cached<Row> = Row extends undefined ? null : Json<Row>;
type Json<T> = T extends { toJSON(): infer J } ? J : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

/** Names or arrays of names, and then any options. */
type Invalidation = Names[] | [...Names[], InvalidateOptions];

export class Guard {
  readonly #prefix: string;
  readonly #router: Router;
  readonly #outbox: Outbox;
  readonly #asker: Asker;
  readonly #flow: Flow;
  #isClosed = false;

  /** It copies the client's address, login and `keyPrefix`, and connects for itself at the first call. */
  constructor(client: Client, settings: Settings = {}) {
    check(settings, SETTINGS);
    const { timeout = 0.8, directLoads = 8, deliveryTimeout = 5 } = settings;
    const warn = neverThrowing(settings.warn);
    const library = libraryOf(client);
    this.#prefix = library.prefix;
    this.#router = new Router({ library, timeout, warn });
    this.#outbox = new Outbox(this.#router, deliveryTimeout, warn);
    this.#asker = new Asker(this.#router, this.#outbox, this.#prefix);
    const loader = new Loader(this.#router, this.#prefix, warn);
    this.#flow = new Flow(this.#asker, loader, new DirectLoads(loader, directLoads), warn);
  }

  /** The cached row, or what `load` returns. null and undefined are cached briefly, as an absence. */
  async get<Row>(
    key: string,
    load: () => Row | PromiseLike<Row>,
    options: ReadOptions<NonNullable<Row>>,
  ): Promise<Cached<Row>> {
    if (typeof load !== "function") throw new TypeError("load must be a function, as in () => db.user(id)");
    check(options, READ);
    if (options?.ttl === undefined) throw new TypeError("ttl is required: how many seconds a value is fresh");
    if ((options.filter === undefined) !== (options.item === undefined)) {
      throw new TypeError("filter and item go together: the filter's key, and the id to ask it about");
    }
    const read: Read = { key: this.#name(key), load, options, began: tick() };
    for (let tries = 1; ; tries++) {
      let reply: Reply | string;
      try {
        reply = await this.#asker.ask(read);
      } catch (error) {
        reply = await this.#asker.without(read, error);
      }
      const data = typeof reply === "string" ? reply : await this.#flow.settle(read, reply);
      try {
        return JSON.parse(data ?? "null");
      } catch (cause) {
        if (tries === 2) throw new SerializationError(`the value cached under ${key} is not JSON`, { cause });
        await this.#router.call(["CGUARD.DISCARD", read.key, data as string]).catch(ignoreOutage);
      }
    }
  }

  /** Call it after the rows' change is committed. It rejects with NotDelivered if Redis could not be told. */
  async invalidate(...keys: Invalidation): Promise<void> {
    const [names, words] = split(keys);
    const deliver = (key: string) => this.#outbox.deliver(key, [["CGUARD.INVALIDATE", key, ...words]]);
    await allDone(names.map((key) => this.#name(key)).map(deliver));
  }

  /** `invalidate` for every entry that has one of the tags. */
  async invalidateTags(...tags: Invalidation): Promise<void> {
    const [names, words] = split(tags);
    const command = (tag: string) => ["CGUARD.TAG.INVALIDATE", "1", tag, ...words];
    await this.#outbox.deliverToAll(tagNames(names, this.#name("")).map(command));
  }

  /** Call it after a new row is committed: it adds the id to the filter, and clears a cached absence. */
  async created(key: string, options: { filter: string; item: Item; hold?: number }): Promise<void> {
    check(options, CREATED);
    if (options?.filter === undefined || options.item === undefined) {
      throw new TypeError("created needs filter and item; without a filter, use invalidate");
    }
    const name = this.#name(key);
    await this.#outbox.deliver(name, [
      ["CGUARD.BF.ADD", this.#name(options.filter), String(options.item)],
      ["CGUARD.INVALIDATE", name, ...option("HOLD", options.hold)],
    ]);
  }

  /** It gives undelivered invalidations a second to get through, and closes the guard's own connections. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#outbox.close();
    this.#router.close();
  }

  #name(key: string): string {
    if (this.#isClosed) throw new Error("the guard is closed");
    if (typeof key !== "string")
      throw new TypeError(`a key must be a string, not the ${typeof key} ${String(key)}`);
    return this.#prefix + key;
  }
}

/** The names, and the command's words for the options. */
function split(given: Invalidation): [string[], string[]] {
  const last = given.at(-1);
  if (last?.constructor !== Object) return [given.flat() as string[], []];
  const options = last as InvalidateOptions;
  check(options, INVALIDATE);
  if (given.length === 1) throw new TypeError("name a key or a tag before the options");
  return [
    given.slice(0, -1).flat() as string[],
    [...(options.soft ? ["SOFT"] : []), ...option("HOLD", options.hold)],
  ];
}

/** Unlike `Promise.all`, it rejects only once every invalidation is delivered or queued. */
async function allDone(deliveries: Promise<void>[]): Promise<void> {
  for (const result of await Promise.allSettled(deliveries))
    if (result.status === "rejected") throw result.reason;
}
