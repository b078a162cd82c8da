// One shared connection to a server, with a circuit breaker, and further connections for commands that wait.
import { setTimeout as sleep } from "node:timers/promises";
import { ModuleMissing, Unavailable, type Warn } from "./errors.js";
import type { Connection, Library } from "./libraries.js";
import { Queue } from "./queue.js";

/** Silence is counted in ticks of a timer, so a blocked event loop adds only one. */
const TICK_MS = 100;
/** How long a login may take, or one reply from a server that answers other connections. */
const SLOW_MS = 5000;
const PROBE_MS = 50;
const MOST_WAITS = 32;
/** Further reads queue in the process. Otherwise a burst's leases would run out before their fills got through. */
const MOST_IN_FLIGHT = 256;
const MAY_LEASE = /^cguard\.(get|fetch)$/i;
const MISTAKE = /^(ERR(?! max number of clients)|WRONGTYPE|WRONGPASS|NOAUTH|NOPERM)\b/;
const ERROR_REPLY = /^[A-Z]+ /;

export interface Context {
  library: Library;
  timeout: number;
  warn: Warn;
}

export class Link {
  isDown = false;
  /** A command whose answer shows that the server is back. */
  probe = ["PING"];
  #connection?: Connection;
  #opening?: Promise<Connection>;
  #interrupt?: (error: Error) => void;
  #timer?: NodeJS.Timeout;
  #inFlight = 0;
  #silentTicks = 0;
  #isOnlySlow = false;
  #isClosed = false;
  #waits = 0;
  readonly #dialing = new Set<AbortController>();
  readonly #waiting = new Set<Connection>();
  readonly #spare: Connection[] = [];
  readonly #queued = new Queue<() => void>();

  constructor(
    readonly address: string,
    private readonly context: Context,
    private readonly onDown?: (cause: Error) => void,
  ) {}

  /** Rejects with Unavailable, or with the server's error if the command itself is at fault. */
  call(words: string[], asking = false): Promise<unknown> {
    if (this.isDown) return Promise.reject(new Unavailable("Redis is not answering"));
    if (this.#inFlight >= MOST_IN_FLIGHT && MAY_LEASE.test(words[0] as string)) {
      return new Promise((resolve) => this.#queued.push(() => resolve(this.call(words, asking))));
    }
    const more = this.#inFlight++ > 0;
    if (!more) this.#watch();
    const reply = this.#connection?.isOpen()
      ? send(this.#connection, words, asking, more)
      : this.#open().then((connection) => send(connection, words, asking, true));
    return reply.then(this.#answered, this.#failed);
  }

  /** Sends the command with WAIT on a connection of its own. With none to be had, sends it without. */
  async wait(words: string[], seconds: number, asking: boolean): Promise<unknown> {
    if (this.isDown || this.#waits >= MOST_WAITS) return this.call(words, asking);
    this.#waits++;
    this.#watch();
    let connection = this.#spare.pop();
    const overdue = setTimeout(() => connection?.close(), seconds * 1000 + SLOW_MS);
    try {
      if (!connection?.isOpen())
        connection = await this.#dial(this.context.timeout * 1000).catch(() => undefined);
      if (!connection || this.isDown) return await this.call(words, asking);
      this.#waiting.add(connection);
      return await send(connection, [...words, "WAIT", String(seconds)], asking, false).catch((error) => {
        // The wait may only have lost its connection. Asking again is safe: an unseen lease runs out.
        if (ERROR_REPLY.test(error.message)) throw explained(error);
        return this.call(words, asking);
      });
    } finally {
      clearTimeout(overdue);
      this.#waits--;
      if (connection && this.#waiting.delete(connection)) this.#spare.push(connection);
      else connection?.close();
    }
  }

  /** Fails what is in flight, and refuses commands until the probe is answered. */
  trip(cause: Error): void {
    if (this.isDown) return;
    this.isDown = true;
    this.#hangUp(cause);
    this.onDown?.(cause);
    void this.#recover();
  }

  close(): void {
    this.#isClosed = this.isDown = true;
    this.#hangUp(new Error("the guard is closed"));
    for (const abort of this.#dialing) abort.abort();
  }

  readonly #answered = (reply: unknown): unknown => {
    this.#silentTicks = 0;
    if (--this.#inFlight < MOST_IN_FLIGHT) this.#queued.shift()?.();
    return reply;
  };

  readonly #failed = (error: Error): never => {
    this.#answered(undefined);
    // The server has become a replica. A new connection may reach the new primary.
    if (error.message.startsWith("READONLY ")) this.#hangUp(error);
    throw explained(error);
  };

  #hangUp(cause: Error): void {
    this.#interrupt?.(cause);
    for (const connection of [this.#connection, ...this.#waiting, ...this.#spare.splice(0)])
      connection?.close();
    this.#waiting.clear();
    this.#connection = undefined;
    if (this.isDown) for (let fail = this.#queued.shift(); fail; fail = this.#queued.shift()) fail();
  }

  #open(): Promise<Connection> {
    this.#opening ??= new Promise<Connection>((resolve, reject) => {
      this.#interrupt = reject;
      const adopt = (connection: Connection) => {
        if (this.isDown || this.#connection?.isOpen()) connection.close();
        else this.#connection = connection;
        resolve(this.#connection ?? connection);
      };
      this.#dial(SLOW_MS).then(adopt, (error) => {
        reject(error);
        if (!MISTAKE.test(error.message) && !this.#connection?.isOpen()) this.trip(error);
      });
    }).finally(() => (this.#opening = undefined));
    return this.#opening;
  }

  /** A new connection, on which `first` has been answered. */
  async #dial(ms: number, first?: string[]): Promise<Connection> {
    const abort = new AbortController();
    const timer = setTimeout(() => abort.abort(), ms).unref();
    this.#dialing.add(abort);
    const dial = async () => {
      const connection = await this.context.library.dial(this.address, abort.signal);
      if (abort.signal.aborted) connection.close();
      if (first)
        await connection.send(first, false).catch((e) => ERROR_REPLY.test(e.message) || Promise.reject(e));
      return connection;
    };
    return new Promise<Connection>((resolve, reject) => {
      abort.signal.addEventListener("abort", () => reject(new Error(`no connection within ${ms} ms`)));
      dial().then(resolve, reject);
    }).finally(() => {
      clearTimeout(timer);
      this.#dialing.delete(abort);
    });
  }

  /** The timer also keeps the process alive while a reply is awaited. */
  #watch(): void {
    this.#timer ??= setInterval(() => this.#tick(), TICK_MS);
  }

  #tick(): void {
    if (!this.#inFlight) {
      if (this.#waits) return void this.call(["PING"]).catch(() => {}); // A wait is silent by design.
      clearInterval(this.#timer);
      this.#timer = undefined;
      return;
    }
    const [ticks, most] = [++this.#silentTicks, Math.ceil((this.context.timeout * 1000) / TICK_MS)];
    if (ticks === Math.ceil(most / 2)) {
      // A large value is silent too. A second connection tells it from a server that has stopped.
      this.#isOnlySlow = false;
      const answered = (connection: Connection) => {
        connection.close();
        this.#isOnlySlow = true;
      };
      this.#dial(SLOW_MS, this.probe).then(answered, () => {});
    }
    const isExcused = this.#isOnlySlow && ticks * TICK_MS < SLOW_MS;
    if (ticks > most && !isExcused) this.trip(new Error("Redis is not answering"));
  }

  async #recover(): Promise<void> {
    while (this.isDown && !this.#isClosed) {
      try {
        // All probes give up at the same moments. One that awaits a TCP handshake keeps the process alive,
        // so those of several links must not overlap for ever.
        this.#connection = await this.#dial(SLOW_MS - (performance.now() % SLOW_MS), this.probe);
        this.isDown = false;
      } catch (error) {
        this.isDown = !MISTAKE.test((error as Error).message); // Callers are to see a wrong password.
        if (this.isDown) await sleep(PROBE_MS, undefined, { ref: false });
      }
    }
    if (this.#isClosed) this.close();
  }
}

function send(connection: Connection, words: string[], asking: boolean, more: boolean): Promise<unknown> {
  if (asking) connection.send(["ASKING"], true).catch(() => {});
  return connection.send(words, more);
}

function explained(error: Error): Error {
  if (/^ERR unknown command .cguard/i.test(error.message)) {
    return new ModuleMissing(
      "the server has no cguard module, or one older than this client: " +
        "add `loadmodule /path/to/libcguard.so` to its redis.conf, and restart it",
    );
  }
  return MISTAKE.test(error.message) ? error : new Unavailable(error.message, { cause: error });
}
