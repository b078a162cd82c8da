// cguard's read loop, on the ordinary `redis` package.
import { createClient, createClientPool } from "redis";

/** Nothing to serve, and this caller is not to load. `verdict` is busy, failed or shed. */
export class Refused extends Error {
  constructor(key, verdict, retryMs) {
    super(`${key}: ${verdict}; retry in ${retryMs} ms`);
    this.verdict = verdict;
    this.retryMs = retryMs;
  }
}

export async function connect(url) {
  // A wait blocks its connection. So waits get a pool, and no hit or fill queues behind them.
  const client = createClient({ url });
  const waiting = createClientPool({ url });
  for (const each of [client, waiting]) each.on("error", (error) => console.error(`redis: ${error.message}`));
  await Promise.all([client.connect(), waiting.connect()]);

  /** The value of `key`, or null if there is no such row. `load` gives the same, from the database. */
  async function get(key, ttlSeconds, load) {
    let reply = await client.sendCommand(["CGUARD.GET", key]);
    if (reply[0] === "busy") reply = await waiting.sendCommand(["CGUARD.GET", key, "WAIT", "3"]);
    const [verdict, value, token, ms] = reply;

    if (token) return fill(key, ttlSeconds, load, String(token)); // A token means: you load.
    if (verdict === "hit" || verdict === "stale") return JSON.parse(value);
    if (verdict === "negative" || verdict === "filtered") return null;
    throw new Refused(key, verdict, ms);
  }

  async function fill(key, ttlSeconds, load, token) {
    let json;
    try {
      json = JSON.stringify((await load()) ?? null);
    } catch (error) {
      await client.sendCommand(["CGUARD.FAIL", key, token]); // Answers the waiters, and starts a backoff.
      throw error;
    }
    // If a writer has deleted the key meanwhile, the server refuses the token and stores nothing.
    await client.sendCommand(
      json === "null"
        ? ["CGUARD.SETNULL", key, "TOKEN", token]
        : ["CGUARD.SET", key, json, "EX", String(ttlSeconds), "TOKEN", token],
    );
    return JSON.parse(json);
  }

  return { get, close: () => Promise.all([client.close(), waiting.close()]) };
}
