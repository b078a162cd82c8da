// All that differs between ioredis and node-redis: how to copy the application's client into a bare
// connection. A copy never reconnects, so it never resends, and it does not keep the process alive.
import type { Cluster, Redis } from "ioredis";
import type { RedisClientType, RedisClusterOptions, RedisClusterType } from "redis";

/** A client of ioredis or node-redis, for one server or for a Cluster. */
export interface Client {
  duplicate(): unknown;
}

export interface Connection {
  isOpen(): boolean;
  /** `more` says that other commands are in flight, so this one may share a write with the next. */
  send(words: string[], more: boolean): Promise<unknown>;
  /** Rejects what is in flight. */
  close(): void;
}

export interface Library {
  prefix: string;
  isCluster: boolean;
  /** `address` is a node's "host:port", or "" for any server of the application's client. */
  dial(address: string, signal: AbortSignal): Promise<Connection>;
}

type Endpoint = { host?: string; port?: number };
type AddressMap = Record<string, Endpoint> | ((address: string) => Endpoint | null | undefined);

export function libraryOf(client: Client): Library {
  if (typeof client?.duplicate === "function") {
    if ("callBuffer" in client) return ioredis(client as Redis | Cluster);
    if ("masters" in client || "unref" in client)
      return nodeRedis(client as RedisClientType | RedisClusterType);
  }
  throw new TypeError(
    "a Guard needs ioredis's Redis or Cluster, or node-redis's createClient or createCluster",
  );
}

function endpointOf(address: string, map: AddressMap | undefined): Endpoint {
  if (!address) return {};
  const colon = address.lastIndexOf(":");
  const [host, port] = [address.slice(0, colon), Number(address.slice(colon + 1))];
  return (typeof map === "function" ? map(address) : map?.[address]) ?? (host ? { host, port } : { port });
}

export function anyOf<T>(items: readonly T[]): T | undefined {
  return items[Math.floor(Math.random() * items.length)];
}

function ioredis(client: Redis | Cluster): Library {
  const cluster = client.isCluster ? (client as Cluster) : undefined;
  let model = cluster ? undefined : (client as Redis);
  let connected: Promise<unknown> | undefined;
  let db: number | undefined;

  async function dial(address: string, signal: AbortSignal): Promise<Connection> {
    if (cluster && !model && cluster.status !== "ready") {
      connected ??= new Promise((resolve) => cluster.once("ready", resolve));
      if (cluster.status === "wait") cluster.connect().catch(() => {});
      await connected;
    }
    model = (cluster && anyOf(cluster.nodes())) ?? model;
    signal.throwIfAborted();
    if (!model) throw new Error("the application's Cluster client knows no node");
    // `select` changes the condition and not the options. Version 5 sets it aside while it reconnects.
    const { prevCondition } = model as { prevCondition?: Redis["condition"] };
    db ??= (prevCondition ?? model.condition)?.select ?? model.options.db;
    const copy = model.duplicate({
      ...endpointOf(address, cluster?.options.natMap),
      ...{
        db,
        disconnectTimeout: 0,
        lazyConnect: true,
        retryStrategy: null,
        sentinelRetryStrategy: () => null,
        reconnectOnError: null,
      },
      ...{ enableAutoPipelining: false, enableReadyCheck: false, commandTimeout: undefined },
      ...{ socketTimeout: undefined, stringNumbers: false, readOnly: false, keyPrefix: "" },
      maintNotifications: "disabled",
    });
    const close = () => {
      copy.disconnect();
      copy.stream?.destroy();
    };
    let cause: unknown;
    copy.on("error", (error) => (cause = error));
    copy.on("connect", () => copy.stream.unref());
    signal.addEventListener("abort", close);
    await copy.connect().catch((error) => (cause ??= error));
    await copy.ping().catch(() => {}); // Version 5 is ready before its login has been answered.
    if (cause) {
      close();
      throw cause;
    }
    const { stream } = copy;
    const flush = () => stream.uncork();
    return {
      isOpen: () => copy.status === "ready",
      send(words, more) {
        if (more && !stream.writableCorked) {
          stream.cork();
          setImmediate(flush);
        }
        return copy.call(...(words as [string]));
      },
      close,
    };
  }
  return { prefix: String(client.options.keyPrefix ?? ""), isCluster: !!cluster, dial };
}

function nodeRedis(client: RedisClientType | RedisClusterType): Library {
  const cluster = "masters" in client ? client : undefined;
  const options = (cluster ? cluster._options : (client as RedisClientType).options) as RedisClusterOptions;
  let model = cluster ? undefined : (client as RedisClientType);
  let selected: Promise<string | undefined> | undefined;

  /** node-redis does not show which database `select` chose, so the server is asked, once. */
  async function askDatabase(own: RedisClientType): Promise<string | undefined> {
    if (!own.isOpen) return undefined;
    try {
      return / db=(\d+) /.exec(String(await own.sendCommand(["CLIENT", "INFO"])))?.[1];
    } catch (error) {
      if (/^(ERR|NOPERM) /.test((error as Error).message)) return undefined;
      selected = undefined;
      throw error;
    }
  }

  async function dial(address: string, signal: AbortSignal): Promise<Connection> {
    if (cluster && !(model && address)) {
      const nodes = cluster.masters.flatMap((node) => (node.client?.isReady ? [node.client] : []));
      const first = anyOf(cluster.masters);
      model = (anyOf(nodes) ?? model ?? (first && (await cluster.nodeClient(first)))) as typeof model;
    }
    signal.throwIfAborted();
    if (!model) throw new Error("the application's Cluster client is not connected");
    const endpoint = endpointOf(address, options?.nodeAddressMap);
    const socket = { ...model.options?.socket, ...endpoint, signal };
    const copy = model.duplicate({
      socket: { ...socket, reconnectStrategy: false, socketTimeout: undefined },
      ...{ url: undefined, readonly: false, clientSideCache: undefined, pingInterval: undefined },
      ...{ commandOptions: { timeout: undefined }, commandsQueueMaxLength: undefined },
      maintNotifications: "disabled",
    } as object);
    const close = () => void (copy.isOpen && copy.destroy());
    copy.on("error", () => {}); // The commands in flight are rejected with the same error.
    signal.addEventListener("abort", close);
    copy.unref();
    await copy.connect();
    try {
      if (!cluster) selected ??= askDatabase(model);
      const database = await selected;
      if (database && Number(database) !== (copy.options?.database ?? 0)) await copy.select(Number(database));
    } catch (error) {
      close();
      throw error;
    }
    return { isOpen: () => copy.isReady, send: (words) => copy.sendCommand(words), close };
  }
  return { prefix: String(options?.keyPrefix ?? ""), isCluster: !!cluster, dial };
}
