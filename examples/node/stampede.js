// Usage: node stampede.js [ID]
// Fifty callers ask for one user at once. The stand-in database has user 1, and fails on "broken".
import { setTimeout as sleep } from "node:timers/promises";
import { Guard } from "cguard-redis";
import { createClient } from "redis";

const id = process.argv[2] ?? "1";
let queries = 0;

async function loadUser() {
  queries += 1;
  await sleep(200);
  if (id === "broken") throw new Error("the database is down");
  return id === "1" ? { id: 1, name: "Ada" } : null;
}

const guard = new Guard(createClient({ url: process.env.REDIS_URL ?? "redis://127.0.0.1:6380" }));
const ask = () => guard.get(`example:user:${id}`, loadUser, { ttl: 60 });
const answers = await Promise.all(
  Array.from({ length: 50 }, () => ask().then(JSON.stringify, (error) => error.message)),
);

for (const answer of new Set(answers)) {
  console.log(`${answers.filter((other) => other === answer).length} x ${answer}`);
}
console.log(`queries: ${queries}`);
