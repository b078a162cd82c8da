// Usage: node driver.mjs LIBRARY
// Lets the scenarios use the client. tests/adoption/any_client/remote.py describes the messages.
import { createInterface } from "node:readline";
import { Guard } from "cguard-redis";
import { connect } from "./clients.mjs";

const opened = new Map();
const loads = new Map();
const say = (message) => console.log(JSON.stringify(message));
const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const renamed = (options) => Object.fromEntries(Object.entries(options).map(([k, v]) => [camelCase(k), v]));

const calls = {
  async open({ guard, url, cluster, prefix, timeout, options: { deliveryTimeout = 0.3, ...options } }) {
    const own = await connect(process.argv[2], url, cluster, {
      ...(prefix && { keyPrefix: prefix }),
      ...options,
    });
    opened.set(guard, { ...own, guard: new Guard(own.client, { timeout, deliveryTimeout, warn() {} }) });
  },
  get({ id, guard, key, options }) {
    async function load() {
      const order = await new Promise((resolve) => {
        loads.set(id, resolve);
        say({ load: id, key });
      });
      if ("error" in order) throw new Error(order.error);
      return "get" in order ? calls.get({ guard, ...order.get }) : order.row;
    }
    return opened.get(guard).guard.get(key, load, renamed(options));
  },
  invalidate: ({ guard, names, options }) => opened.get(guard).guard.invalidate(...names, options),
  invalidate_tags: ({ guard, names, options }) => opened.get(guard).guard.invalidateTags(...names, options),
  created: ({ guard, key, options }) => opened.get(guard).guard.created(key, options),
  native: ({ guard, method, args }) => opened.get(guard).client[method](...args),
  async close({ guard }) {
    await opened.get(guard).guard.close();
    opened.get(guard).close();
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  if ("loaded" in message) loads.get(message.loaded)(message);
  else {
    (async () => calls[message.call](message))().then(
      (value) => say({ id: message.id, value: value ?? null }),
      (error) => say({ id: message.id, error: `${error.name}: ${error.message}` }),
    );
  }
}
process.exit();
