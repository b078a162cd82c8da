// The application's client, in each library that the package supports.

/** `library` is a name in package.json. `options` go to the library as they are. */
export async function connect(library, url, cluster = false, options = {}) {
  const { default: exports } = await import(library);
  const ignore = () => {};
  if (library.startsWith("ioredis")) {
    const client = cluster ? new exports.Cluster([url], options) : new exports.Redis(url, options);
    return { client: client.on("error", ignore), close: () => client.disconnect() };
  }
  const client = cluster
    ? exports.createCluster({ rootNodes: [{ url }], ...options })
    : exports.createClient({ url, ...options });
  const connecting = client.on("error", ignore).connect();
  if (cluster) await connecting;
  else connecting.catch(ignore);
  return { client, close: () => client.destroy() };
}
