/* global Peer */
// One player of the benchmark. The query has the library's name, its server, the code to join (none to
// host), whether messages are reliable, and how many to send after the first echo.
// With none to send, a joiner joins a second time.
const query = Object.fromEntries(new URLSearchParams(location.search));
const isReliable = query.reliable === "true";
const messageCount = Number(query.count);
const [messageSize, intervalMs, drainMs] = [100, 1000 / 60, 3000];

const printLine = (...words) => parent.postMessage(words.join(" "), "*");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
addEventListener("error", ({ message }) => printLine("error", message));
addEventListener("unhandledrejection", ({ reason }) => printLine("error", reason));

// Each loader resolves to { host(onMessage) → code, join(code, onMessage) → { send, isDirect } }.
const loaders = {
  async punch() {
    const { Channel, load, openEndpoint } = await import("./punchthrough/index.js");
    await load();
    const attach = (connection, onMessage) => {
      const send = (data) => connection.send(data, isReliable ? Channel.reliable : Channel.unreliable);
      connection.addEventListener("message", ({ data }) => onMessage(data, send));
      return { send, isDirect: () => connection.getStats().path === "direct" };
    };
    return {
      async host(onMessage) {
        const listener = await (await openEndpoint(query.server)).host();
        listener.addEventListener("connection", ({ connection }) => attach(connection, onMessage));
        return listener.code;
      },
      join: async (code, onMessage) => attach(await (await openEndpoint(query.server)).join(code), onMessage),
    };
  },

  async peerjs() {
    await import("./peerjs/peerjs.min.js");
    const waitForOpen = (emitter) => new Promise((resolve, reject) => emitter.on("open", () => resolve(emitter)).on("error", reject));
    const { hostname: host, port } = new URL(query.server);
    const openPeer = () => waitForOpen(new Peer({ host, port, config: { iceServers: [{ urls: `stun:${host}:3478` }] } }));
    const attach = (connection, onMessage) => {
      const send = (data) => connection.send(data);
      connection.on("data", (data) => onMessage(new Uint8Array(data), send));
      return { send, isDirect: () => true }; // it has no relay here
    };
    return {
      host: async (onMessage) => (await openPeer()).on("connection", (connection) => attach(connection, onMessage)).id,
      join: async (code, onMessage) =>
        attach(await waitForOpen((await openPeer()).connect(code, { reliable: isReliable, serialization: "raw" })), onMessage),
    };
  },
};

// A message starts with the time at which it was sent, or 0 if it is not measured. Both browsers read one system clock.
function createMessage(sentAt) {
  const message = new Uint8Array(messageSize);
  new DataView(message.buffer).setFloat64(0, sentAt);
  return message;
}

async function runHost(library) {
  const delays = [];
  const code = await library.host((message, send) => {
    const sentAt = new DataView(message.buffer, message.byteOffset).getFloat64(0);
    if (sentAt !== 0 && delays.push(Date.now() - sentAt) === 1) {
      setTimeout(() => printLine("delays", JSON.stringify(delays)), messageCount * intervalMs + drainMs);
    }
    send(message);
  });
  printLine("code", code);
}

// timeJoin connects to the server and joins. It prints the ms to the first echo from its start and from the navigation, and to a direct path.
async function timeJoin(library) {
  const start = performance.now();
  const firstEcho = Promise.withResolvers();
  const connection = await library.join(query.code, () => firstEcho.resolve(performance.now()));
  connection.send(createMessage(0));
  const retransmission = setInterval(() => connection.send(createMessage(0)), 1000); // an unreliable message may be dropped
  const echoedAt = await firstEcho.promise;
  clearInterval(retransmission);
  while (!connection.isDirect()) await sleep(10);
  printLine("joined", echoedAt - start, echoedAt, performance.now() - start);
  return connection;
}

async function runJoiner(library) {
  const connection = await timeJoin(library);
  await sleep(1000); // the benchmark starts the loss
  if (messageCount === 0) await timeJoin(library);
  const start = performance.now();
  for (let index = 0; index < messageCount; index++) {
    await sleep(start + index * intervalMs - performance.now());
    connection.send(createMessage(Date.now()));
  }
}

await (query.code ? runJoiner : runHost)(await loaders[query.library]());
