// Usage: node cache_manager.js PORT own|shared
// The callers use cache-manager on ioredis, with a connection each or one between them.
// test_unchanged_clients.py explains the dialogue.
import { createInterface } from "node:readline";
import { caching } from "cache-manager";
import { redisStore } from "cache-manager-ioredis-yet";

const [port, connections] = process.argv.slice(2);
const connect = () => caching(redisStore, { host: "127.0.0.1", port: Number(port), ttl: 1000_000 });
const shared = connections === "shared" && (await connect());
const caches = await Promise.all(Array.from({ length: 64 }, () => shared || connect()));

async function read(cache, load) {
  let row = await cache.get("hot");
  if (row === undefined) {
    row = await load();
    await cache.set("hot", row);
  }
  return row;
}

let finishLoads;
for await (const line of createInterface({ input: process.stdin })) {
  if (line === "read") {
    const finished = new Promise((resolve) => (finishLoads = resolve));
    const load = () => {
      console.log("loading");
      return finished;
    };
    for (const cache of caches) read(cache, load).then(console.log);
  } else {
    finishLoads("row");
  }
}
process.exit();
