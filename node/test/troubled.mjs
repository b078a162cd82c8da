// Usage: node troubled.mjs LIBRARY URL STORY
// One story about a guard's start or end. When it prints "freeze", the test freezes Redis and sends a line.
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Guard } from "cguard-redis";
import { connect } from "./clients.mjs";

const { client, close } = await connect(process.argv[2], process.argv[3]);
const [ttl, timeout] = [600, 30];
const send = (...words) => (client.call ? client.call(...words) : client.sendCommand(words));

async function freeze() {
  console.log("freeze");
  await once(process.stdin, "data");
  process.stdin.destroy();
}

const stories = {
  async select() {
    const guard = new Guard(client, { timeout });
    await client.select(3);
    await guard.get("k", () => "old", { ttl });
    assert.equal(await client.del("k"), 1);
    assert.equal(await guard.get("k", () => "new", { ttl }), "new");
  },

  async closeWhileInvalidating() {
    const guard = new Guard(client, { timeout });
    for (const key of ["a", "b", "c"]) await guard.get(key, () => "old", { ttl, tags: [key] });
    await Promise.all([guard.invalidate("a", "b"), guard.invalidateTags("c"), guard.close()]);
    for (const key of ["a", "b", "c"]) assert.equal((await send("CGUARD.GET_RO", key))[0], "miss");
  },

  async closeWhileRefused() {
    const guard = new Guard(client, { timeout, deliveryTimeout: 600, warn() {} });
    await send("CONFIG", "SET", "min-replicas-to-write", "1");
    const lost = assert.rejects(guard.invalidate("k"), { name: "NotDelivered", queued: false });
    await Promise.all([guard.close(), lost]);
  },

  async briefRefusal() {
    const guard = new Guard(client, { timeout });
    await guard.get("k", () => "old", { ttl });
    await send("CONFIG", "SET", "min-replicas-to-write", "1");
    const invalidation = guard.invalidate("k");
    while (!/NOREPLICAS:count=([4-9]|\d\d)/.test(await send("INFO", "errorstats"))) await sleep(10);
    await send("CONFIG", "SET", "min-replicas-to-write", "0");
    await invalidation;
    assert.equal(await client.exists("k"), 0);
  },

  async brokenWarn() {
    const guard = new Guard(client, { warn: () => assert.fail("the logger is broken") });
    await client.ping();
    await freeze();
    assert.equal(await guard.get("k", () => "direct", { ttl }), "direct");
    await guard.close();
  },

  async neverClosed() {
    const guards = [0.3, 0.8, 1.5].map((timeout) => new Guard(client, { timeout, warn() {} }));
    await client.ping();
    await freeze();
    for (const guard of guards) assert.equal(await guard.get("k", () => "direct", { ttl }), "direct");
  },
};

await stories[process.argv[4]]();
close();
console.log("done");
