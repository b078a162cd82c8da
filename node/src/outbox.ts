// Invalidations, and their replay when Redis could not be reached.
import { setTimeout as sleep } from "node:timers/promises";
import { ignoreOutage, NotDelivered, Unavailable, type Warn } from "./errors.js";
import type { Router } from "./router.js";

const RETRY_MS = 100;
const CLOSE_MS = 1000;
const MOST_QUEUED = 100_000;

/** A tag's invalidation, and the servers that have had it. */
interface Broadcast {
  words: string[];
  told: Set<string>;
}

export class Outbox {
  /** The commands for each key, in order. */
  readonly #keys = new Map<string, string[][]>();
  readonly #tags = new Map<string, Broadcast>();
  /** The servers that have had all of `#tags`. */
  #current = new Set<string>();
  #isDraining = false;
  #isClosed = false;
  #sending = 0;
  /** When the queue last stopped being empty. */
  #behindSince = 0;
  #pause?: Promise<unknown>;

  constructor(
    private readonly router: Router,
    private readonly deliveryTimeout: number,
    private readonly warn: Warn,
  ) {}

  /** Whether Redis has yet to hear something that may concern the key. If so, its entry is not to be read. */
  isBehind(key: string): boolean {
    if (this.#keys.size && this.#keys.has(key)) return true;
    return this.#tags.size > 0 && !this.#current.has(this.router.addressOf(key));
  }

  deliver(key: string, commands: string[][]): Promise<void> {
    return this.#deliver(
      () => this.#send(commands),
      () => {
        if (this.#keys.size >= MOST_QUEUED && !this.#keys.has(key)) return false;
        const isRepeated = (earlier: string[]) => commands.some((words) => `${words}` === `${earlier}`);
        this.#keys.set(key, [
          ...(this.#keys.get(key) ?? []).filter((words) => !isRepeated(words)),
          ...commands,
        ]);
        return true;
      },
      () => this.#keys.has(key),
    );
  }

  deliverToAll(commands: string[][]): Promise<void> {
    const all = commands.map((words) => ({ words, told: new Set<string>() }));
    const queue = (broadcast: Broadcast) => {
      const name = JSON.stringify(broadcast.words);
      if (this.#tags.size >= MOST_QUEUED && !this.#tags.has(name)) return false;
      // It takes the place of an equal one, so it is owed to every server that either is owed to.
      const { told } = this.#tags.get(name) ?? broadcast;
      for (const at of broadcast.told) if (!told.has(at)) broadcast.told.delete(at);
      this.#current = new Set([...broadcast.told].filter((at) => !this.#tags.size || this.#current.has(at)));
      this.#tags.set(name, broadcast);
      return true;
    };
    return this.#deliver(
      () => this.#broadcast(all),
      () => !all.map(queue).includes(false),
      () => all.some(({ words }) => this.#tags.has(JSON.stringify(words))),
    );
  }

  /** Gives what is queued or on its way a last chance. */
  async close(): Promise<void> {
    const deadline = performance.now() + CLOSE_MS;
    while ((this.#size || this.#sending) && performance.now() < deadline) await sleep(RETRY_MS / 10);
    this.#isClosed = true;
    if (this.#size) this.warn("closing", new Unavailable(`${this.#size} invalidations never reached Redis`));
    this.#keys.clear();
    this.#tags.clear();
  }

  get #size(): number {
    return this.#keys.size + this.#tags.size;
  }

  /**
   * Early in an outage the caller waits for the replay, as a plain DEL waits out a restart. It then sends
   * once more, to learn the outcome. A repeat does no harm.
   */
  async #deliver(send: () => Promise<void>, queue: () => boolean, isQueued: () => boolean): Promise<void> {
    const keep = () => {
      if (!this.#size) this.#behindSince = performance.now();
      const queued = !this.#isClosed && queue();
      void this.#drain();
      return queued;
    };
    this.#sending++;
    try {
      if (await send().then(() => true, ignoreOutage)) return;
      keep();
      const deadline = this.#behindSince + this.deliveryTimeout * 1000;
      do {
        this.#pause ??= sleep(RETRY_MS).then(() => (this.#pause = undefined));
        await this.#pause;
      } while (isQueued() && performance.now() < deadline);
      await send().catch((error) => {
        throw error instanceof Unavailable ? new NotDelivered(keep(), error) : error;
      });
    } finally {
      this.#sending--;
    }
  }

  async #send(commands: string[][]): Promise<void> {
    for (const words of commands) {
      await this.router.call(words).catch((error: Error) => {
        // A filter that cannot take an id has stopped gating, so the row is not hidden.
        if (words[0] !== "CGUARD.BF.ADD" || !/^(ERR|OOM) /.test(error.message)) throw error;
        this.warn(`the filter ${words[1]} needs a rebuild`, error);
      });
    }
  }

  async #broadcast(all: Broadcast[]): Promise<void> {
    const errors = await this.router.visitPrimaries(async (link) => {
      if (link.isDown) throw new Unavailable("Redis is not answering");
      const tell = async ({ words, told }: Broadcast) => {
        await link.call(words);
        told.add(link.address);
      };
      await Promise.all(all.filter(({ told }) => !told.has(link.address)).map(tell));
    });
    if (errors.length) throw errors.find((error) => error instanceof Unavailable) ?? errors[0];
  }

  async #drain(): Promise<void> {
    if (this.#isDraining) return;
    this.#isDraining = true;
    while (this.#size) {
      await sleep(RETRY_MS, undefined, { ref: false });
      await Promise.all([this.#replayKeys(), this.#replayTags()]);
    }
    this.#isDraining = false;
  }

  async #replayKeys(): Promise<void> {
    const replay = async ([key, commands]: [string, string[][]]) => {
      if ((await this.#isDone(this.#send(commands))) && this.#keys.get(key) === commands)
        this.#keys.delete(key);
    };
    const due = [...this.#keys].filter(([key]) => this.router.mayBeUp(key));
    for (let at = 0; at < due.length; at += 1000) await Promise.all(due.slice(at, at + 1000).map(replay));
  }

  async #replayTags(): Promise<void> {
    const due = new Map(this.#tags);
    if (due.size && (await this.#isDone(this.#broadcast([...due.values()])))) {
      for (const [name, broadcast] of due) if (this.#tags.get(name) === broadcast) this.#tags.delete(name);
    }
    const left = [...this.#tags.values()];
    this.#current = new Set(
      [...(left[0]?.told ?? [])].filter((at) => left.every(({ told }) => told.has(at))),
    );
  }

  /** A refusal is final too, since a repeat would not mend it. */
  async #isDone(sending: Promise<void>): Promise<boolean> {
    try {
      await sending;
    } catch (error) {
      if (error instanceof Unavailable) return false;
      this.warn("the server refused an invalidation", error);
    }
    return true;
  }
}
