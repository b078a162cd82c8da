// Usage: node time-hits.mjs LIBRARY OPTIONS URL ROUNDS CALLERS JSON
// Prints the microseconds per hit of each round, for the guard and for GET with JSON.parse, which take turns.
import assert from "node:assert/strict";
import { Guard } from "cguard-redis";
import { connect } from "./clients.mjs";

const [library, options, url, rounds, callers, json] = process.argv.slice(2);
const [KEYS, WARM_UP_ROUNDS, ttl] = [1000, 5, 3600];
const callsEach = Math.ceil((callers > 1 ? 5000 : 1000) / callers);
const row = JSON.parse(json);
const never = () => assert.fail("a hit ran the loader");

async function time(read) {
  const answers = [];
  async function caller(_, index) {
    for (let call = 0; call < callsEach; call++)
      answers[index] = await read((index * callsEach + call) % KEYS);
  }
  const [cpu, wall] = [process.cpuUsage(), performance.now()];
  await Promise.all(Array.from({ length: callers }, caller));
  const [{ user, system }, ms] = [process.cpuUsage(cpu), performance.now() - wall];
  for (const answer of answers) assert.deepEqual(answer, row);
  return { wall: (ms * 1000) / callers / callsEach, cpu: (user + system) / callers / callsEach };
}

const { client, close } = await connect(library, url, false, JSON.parse(options));
const guard = new Guard(client, { timeout: 30 });
for (let id = 0; id < KEYS; id++) {
  await client.set(`plain:${id}`, json);
  await guard.get(`guard:${id}`, () => row, { ttl });
}
const ways = Object.entries({
  guard: (id) => guard.get(`guard:${id}`, never, { ttl, stale: 600 }),
  plain: async (id) => JSON.parse(await client.get(`plain:${id}`)),
});
const samples = { guard: [], plain: [] };
for (let round = -WARM_UP_ROUNDS; round < rounds; round++) {
  for (const [name, read] of ways.reverse()) {
    const sample = await time(read);
    if (round >= 0) samples[name].push(sample);
  }
}
console.log(JSON.stringify(samples));
close();
