// Usage: node alone.mjs LIBRARY URL
// What the scenarios cannot say in JSON. It ends without closing its guard, which must not keep it alive.
import assert from "node:assert/strict";
import { Guard, SerializationError } from "cguard-redis";
import { connect } from "./clients.mjs";

const { client, close } = await connect(process.argv[2], process.argv[3]);
const guard = new Guard(client, { timeout: 30 });
const ttl = 600;
const never = () => assert.fail("the loader ran");

// Every caller gets a copy of its own, as JSON gives it back.
const read = () => guard.get("dated", () => ({ at: new Date(0), gone: undefined }), { ttl, lease: 30 });
const rows = await Promise.all([read(), read(), read()]);
for (const row of rows) assert.deepEqual(row, { at: "1970-01-01T00:00:00.000Z" });
assert.equal(new Set(rows).size, 3);
assert.deepEqual(await guard.get("mean", () => ({ of: 0 / 0 }), { ttl }), { of: null });
assert.equal(await guard.get("none", () => undefined, { ttl, stale: Infinity }), null);
assert.equal(await guard.get("endless", () => 1, { ttl, stale: Infinity }), 1);
assert.equal(await client.ttl("endless"), -1);

// Tags may come from the row.
const tagged = (row) => guard.get("tagged", () => row, { ttl, tags: (row) => [`cat:${row.cat}`] });
await tagged({ cat: 1 });
await guard.invalidateTags(["cat:1"], "cat:3", { soft: true });
assert.equal(await tagged(null), null);

// The loader's own exception arrives, and what cannot be stored frees its lease.
const notFound = Object.assign(new Error("not found"), { status: 404 });
const thrown = await guard.get("thrown", () => Promise.reject(notFound), { ttl }).catch((error) => error);
assert.equal(thrown, notFound);
for (const [n, row] of [1n, new Map([[1, 2]]), { ids: new Set() }, never].entries()) {
  await assert.rejects(
    guard.get(`lossy${n}`, () => row, { ttl, lease: 600 }),
    SerializationError,
  );
}

// Its waiters do not each load it, one after another.
let loads = 0;
const unstorable = () => guard.get("big", () => BigInt(++loads), { ttl, lease: 600 });
await Promise.all(Array.from({ length: 100 }, () => assert.rejects(unstorable, SerializationError)));
assert.ok(loads < 50, `${loads} loads`);

for (const [tags, message] of [
  [[7], /tag must be a string/],
  ["x".repeat(1025), /longer than 1024/],
  [Array.from({ length: 1025 }, (_, n) => `${n}`), /may have 1024 tags/],
]) {
  await assert.rejects(
    guard.get("lossy", () => 1, { ttl, lease: 600, tags }),
    message,
  );
}

for (const [call, message] of [
  [() => guard.get("k", never), /ttl is required/],
  [() => guard.get("k", never, { ttl: "60" }), /ttl must be .* not the string 60/],
  [() => guard.get("k", never, { ttl: 0 }), /ttl must be/],
  [() => guard.get("k", never, { ttl, never_stale: true }), /unknown option never_stale/],
  [() => guard.get("k", never, { ttl, filter: "users" }), /filter and item go together/],
  [() => guard.get("k", never, { ttl, filter: "users", item: {} }), /item must be/],
  [() => guard.get("k", Promise.resolve(1), { ttl }), /load must be a function/],
  [() => guard.get(undefined, never, { ttl }), /key must be a string/],
  [() => guard.invalidate(undefined), /key must be a string/],
  [() => guard.invalidate({ id: 1 }), /unknown option id/],
  [() => guard.invalidate("k", { hold: -1 }), /hold must be/],
  [() => guard.created("k"), /needs filter and item/],
  [async () => new Guard("redis://localhost"), /needs ioredis's/],
  [async () => new Guard(client, { directLoads: 0 }), /directLoads must be/],
  [async () => new Guard(client, { deliveryTimeout: -1 }), /deliveryTimeout must be/],
]) {
  await assert.rejects(call, message);
}

const closed = new Guard(client);
await closed.close();
await assert.rejects(closed.get("k", never, { ttl }), /closed/);

// The guard's own work keeps the process alive.
await client.ping();
close();
console.log(await guard.get("dated", never, { ttl }).then(() => "done"));
