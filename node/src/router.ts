// Sends each command to the server that has its key.
import slotOf from "cluster-key-slot";
import { ignoreOutage, Unavailable } from "./errors.js";
import { anyOf } from "./libraries.js";
import { type Context, Link } from "./link.js";

const MOST_REDIRECTS = 5;
const REFRESH_MS = 200;
const UNGRANTED_TOKEN = String(Number.MAX_SAFE_INTEGER);

type Node = [host: string | null, port: number, id: string];
type SlotRange = [first: number, last: number, primary: Node, ...replicas: Node[]];

/** A server that pauses writes holds up `main`, so read-only commands have a link of their own. */
interface Server {
  main: Link;
  reads: Link;
}

export class Router {
  readonly isCluster: boolean;
  readonly #servers = new Map<string, Server>();
  #owners: string[] = [];
  #primaries = new Set<string>();
  /** Of primaries and replicas. */
  #addressOfId = new Map<string, string>();
  #refreshing?: Promise<void>;
  #refreshedAt = -Infinity;
  #isClosed = false;

  constructor(private readonly context: Context) {
    this.isCluster = context.library.isCluster;
  }

  addressOf(key: string): string {
    return this.isCluster ? (this.#owners[slotOf(key)] ?? "") : "";
  }

  /** False if the key's server is known to be down. On Cluster, it then looks for a successor. */
  mayBeUp(key: string): boolean {
    const { isDown } = this.#server(this.addressOf(key)).main;
    if (isDown && this.isCluster) void this.#refresh().catch(() => {});
    return !isDown;
  }

  /** The key is the command's first argument. With `wait`, the command may wait for so many seconds. */
  call(words: string[], wait = 0, link: keyof Server = "main"): Promise<unknown> {
    return this.isCluster ? this.#route(words, wait, link) : this.#send("", words, wait, link, false);
  }

  /** Visits every primary, and any further one that a primary knows of after its visit. Returns the errors. */
  async visitPrimaries(visit: (link: Link) => Promise<unknown>): Promise<Error[]> {
    if (this.isCluster && !this.#owners.length) await this.#discover();
    const [errors, seen] = [[] as Error[], new Set<string>()];
    const reach = async (address: string): Promise<void> => {
      if (seen.has(address)) return;
      seen.add(address);
      try {
        const { main } = this.#server(address);
        await visit(main);
        if (!this.isCluster) return;
        await Promise.all(this.#primariesIn(String(await main.call(["CLUSTER", "NODES"]))).map(reach));
      } catch (error) {
        errors.push(error as Error);
        if (this.isCluster) void this.#refresh().catch(() => {});
      }
    };
    await Promise.all((this.isCluster ? [...this.#primaries] : [""]).map(reach));
    return errors;
  }

  close(): void {
    this.#isClosed = true;
    for (const { main, reads } of this.#servers.values()) for (const link of [main, reads]) link.close();
  }

  #send(
    address: string,
    words: string[],
    wait: number,
    link: keyof Server,
    asking: boolean,
  ): Promise<unknown> {
    const server = this.#server(address);
    // The probe is a write that changes nothing, so that it is not answered while writes are paused.
    if (link === "main") server.main.probe[1] = words[1] as string;
    return wait ? server.main.wait(words, wait, asking) : server[link].call(words, asking);
  }

  #server(address: string): Server {
    let server = this.#servers.get(address);
    if (!server) {
      const reads = new Link(address, this.context);
      const main = new Link(address, this.context, (cause) => {
        this.context.warn(`Redis is down${address && ` at ${address}`}, so reads go to the origin`, cause);
        reads.trip(cause); // Or its callers would wait out the same silence again.
      });
      main.probe = ["CGUARD.FAIL", "", UNGRANTED_TOKEN];
      server = { main, reads };
      this.#servers.set(address, server);
      if (this.#isClosed) this.close();
    }
    return server;
  }

  async #route(words: string[], wait: number, link: keyof Server): Promise<unknown> {
    if (!this.#owners.length) await this.#discover();
    const slot = slotOf(words[1] as string);
    let [address, asking] = [this.#owners[slot] ?? "", false];
    for (let redirects = 0; ; redirects++) {
      try {
        return await this.#send(address, words, wait, link, asking);
      } catch (error) {
        if (!(error instanceof Unavailable)) throw error;
        const [, kind, target] = /^(MOVED|ASK) \d+ (.+)/.exec(error.message) ?? [];
        if (kind !== "ASK") void this.#refresh().catch(() => {});
        if (!target || redirects === MOST_REDIRECTS) throw error;
        [address, asking] = [target, kind === "ASK"];
        if (!asking) this.#owners[slot] = target;
      }
    }
  }

  async #discover(): Promise<void> {
    await this.#refresh();
    if (!this.#owners.length) throw new Unavailable("no node of the Cluster is answering");
  }

  /** Learns who owns each slot, from a known node or else from a node of the application's client. */
  #refresh(): Promise<void> {
    if (this.#refreshing || performance.now() < this.#refreshedAt + REFRESH_MS) {
      return this.#refreshing ?? Promise.resolve();
    }
    const up = [...this.#addressOfId.values()].filter((address) => !this.#server(address).reads.isDown);
    this.#refreshing = this.#server(anyOf(up) ?? "")
      .reads.call(["CLUSTER", "SLOTS"])
      .then((ranges) => this.#adopt(ranges as SlotRange[]), ignoreOutage)
      .finally(() => {
        this.#refreshing = undefined;
        this.#refreshedAt = performance.now();
      });
    return this.#refreshing;
  }

  #adopt(ranges: SlotRange[]): void {
    if (!ranges.length) return; // The node has left its cluster.
    this.#owners = new Array(16384);
    this.#primaries = new Set();
    this.#addressOfId = new Map();
    for (const [first, last, ...nodes] of ranges) {
      for (const [host, port, id] of nodes) this.#addressOfId.set(id, `${host ?? ""}:${port}`);
      const primary = this.#addressOfId.get(nodes[0][2]) as string;
      this.#owners.fill(primary, first, last + 1);
      this.#primaries.add(primary);
    }
    const current = new Set(this.#addressOfId.values());
    for (const [address, { main, reads }] of this.#servers) {
      if (current.has(address) || !(main.isDown || reads.isDown)) continue;
      for (const link of [main, reads]) link.close();
      this.#servers.delete(address);
    }
  }

  /** A primary without slots counts unless it has failed, because it may be importing its first one. */
  #primariesIn(clusterNodes: string): string[] {
    return clusterNodes.split("\n").flatMap((line) => {
      const [id = "", endpoint = "", flags = "", ...rest] = line.trim().split(" ");
      const hasSlots = rest.length > 5;
      const isGone = /myself|handshake|noaddr/.test(flags) || (/fail(?!\?)/.test(flags) && !hasSlots);
      return flags.includes("master") && !isGone
        ? [this.#addressOfId.get(id) ?? endpoint.replace(/@.*/, "")]
        : [];
    });
  }
}
