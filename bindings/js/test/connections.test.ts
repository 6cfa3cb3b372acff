import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { Channel, createIdentity, finish, getVersion, openClient, openEndpoint, type Connection } from "punchthrough";
import { createEndpoint, decodeText, encodeText, nextEvent, serverUrl, waitUntil } from "./harness.ts";

async function connectPair(t: TestContext) {
  const [host, joiner] = [await createEndpoint(t), await createEndpoint(t)];
  const listener = await host.host();
  const outgoing = await joiner.join(` ${listener.code.toLowerCase()}\n`);
  const { connection: incoming } = await nextEvent(listener, "connection");
  return { host, joiner, incoming, outgoing };
}

function collectMessages(connection: Connection) {
  const messages: { data: Uint8Array; channel: number }[] = [];
  connection.addEventListener("message", ({ data, channel }) => messages.push({ data, channel }));
  return messages;
}

test("the handshake with the server starts in the WebSocket's request", async (t) => {
  const [typeOffset, helloType] = [2, 0x80];
  class WebSocketWithoutHello extends WebSocket {
    override send(frames: Uint8Array<ArrayBuffer>): void {
      if (frames[typeOffset] !== helloType) super.send(frames);
    }
  }
  t.mock.property(globalThis, "WebSocket", WebSocketWithoutHello);
  const { host, outgoing } = await connectPair(t);
  assert.equal(outgoing.key, host.key);
});

test("a connection carries every kind of buffer, unchanged", async (t) => {
  const { host, joiner, incoming, outgoing } = await connectPair(t);
  assert.deepEqual([incoming.key, outgoing.key], [joiner.key, host.key]);
  const large = Uint8Array.from({ length: 100_000 }, (_, index) => index % 251);
  const payloads = [new Uint8Array(), new DataView(large.buffer, 3, 2), Uint16Array.of(0x0201), Uint8Array.of(9).buffer, large];
  const echoes = collectMessages(outgoing);
  incoming.addEventListener("message", ({ data, channel }) => {
    incoming.send(data, channel);
  });
  joiner.batch(() => {
    for (const payload of payloads) outgoing.send(payload, Channel.reliable + 7);
  });
  await waitUntil(() => echoes.length === payloads.length);
  const expected = [[], [3, 4], [1, 2], [9], large].map((bytes) => ({ data: Uint8Array.from(bytes), channel: Channel.reliable + 7 }));
  assert.deepEqual(echoes, expected);
  assert.ok(outgoing.getStats().bytesSent > large.length);
  assert.ok(outgoing.getStats().rttMs > 0);
});

test("events wait for the first listener, even after the end", async (t) => {
  const { incoming, outgoing } = await connectPair(t);
  outgoing.send(encodeText("last words"));
  outgoing.close("bedtime");
  assert.throws(outgoing.getStats.bind(outgoing), { code: "closed" });
  await waitUntil(() => incoming.error);
  await finish(60_000);
  const messages = collectMessages(incoming);
  const { error } = await nextEvent(incoming, "ended");
  assert.deepEqual(messages.map(({ data }) => decodeText(data)), ["last words"]);
  assert.equal(error.code, "closed");
  assert.match(error.message, /bedtime/);
});

test("closing a listener closes the connections that it has not dispatched", async (t) => {
  const listener = await (await createEndpoint(t)).host();
  const guests = [await (await createEndpoint(t)).join(listener.code), await (await createEndpoint(t)).join(listener.code)];
  // The acknowledgement of a message shows that the host has accepted the connection.
  for (const guest of guests) guest.send(encodeText("hello"));
  await waitUntil(() => guests.every((guest) => guest.getStats().bytesQueued === 0));
  const accepted: Connection[] = [];
  listener.addEventListener("connection", ({ connection }) => {
    accepted.push(connection);
    listener.close();
  });
  const ended = await Promise.race(guests.map((guest) => nextEvent(guest, "ended")));
  assert.equal(ended.error.code, "closed");
  assert.deepEqual([accepted.length, accepted[0]?.error], [1, undefined]);
});

test("admit decides who joins", async (t) => {
  const [friend, stranger] = [await createEndpoint(t), await createEndpoint(t)];
  const host = await createEndpoint(t, { admit: (key) => Promise.resolve(key === friend.key || "friends only") });
  const { code } = await host.host({ password: "secret" });
  await assert.rejects(friend.join(code), { name: "PunchError", code: "wrong_password" });
  await assert.rejects(stranger.join(code, { password: "secret" }), { code: "refused", message: /friends only/ });
  assert.equal((await friend.join(code, { password: "secret" })).key, host.key);
});

test("a signal or a close cancels a join", async (t) => {
  const host = await createEndpoint(t, { admit: () => new Promise(() => undefined) });
  const joiner = await createEndpoint(t);
  const { code } = await host.host();
  await assert.rejects(joiner.join(code, { signal: AbortSignal.abort() }), { name: "AbortError" });
  await assert.rejects(joiner.join(code, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  const pending = joiner.join(code);
  joiner.close();
  await assert.rejects(pending, { code: "closed" });
  await assert.rejects(joiner.host(), { code: "closed" });
});

test("a signal has no effect after its call", async (t) => {
  const controller = new AbortController();
  const listener = await (await createEndpoint(t)).host({ signal: controller.signal });
  controller.abort();
  assert.equal(listener.error, undefined);
  await (await createEndpoint(t)).join(listener.code);
});

test("a server that does not answer fails the call", async () => {
  const endpoint = await openEndpoint(serverUrl.replace(/:\d+\//, ":9/"), { joinTimeoutMs: 200 });
  await assert.rejects(endpoint.host(), { code: "server_unreachable" });
  endpoint.close();
});

test("an identity gives the same key each time", async (t) => {
  const identity = await createIdentity();
  const keys = [await createEndpoint(t, { identity }), await createEndpoint(t, { identity }), await createEndpoint(t)].map(({ key }) => key);
  assert.equal(keys[0], keys[1]);
  assert.notEqual(keys[0], keys[2]);
  assert.equal(await getVersion(), "v1.2.3-test");
});

test("verbose logs to the console", async (t) => {
  const log = t.mock.method(console, "log", () => undefined);
  await (await createEndpoint(t, { verbose: true })).host();
  assert.match(String(log.mock.calls[0]?.arguments[0]), /level=/);
});

test("loading leaves the globals as they were", () => {
  assert.deepEqual([typeof process.exit, "Go" in globalThis, "fs" in globalThis], ["function", false, false]);
});

test("bad input is an error that names it, and stops nothing", async (t) => {
  const { joiner, incoming, outgoing } = await connectPair(t);
  const cycle: Record<string, unknown> = {};
  cycle.again = cycle;
  for (const [options, message] of [
    [{ maxPlayer: 2 }, /max_player/],
    [{ maxPlayers: "2" }, /max_players is a string/],
    [{ maxPlayers: 2n }, /maxPlayers is of type BigInt/],
    [{ maxPlayers: NaN }, /max_players is NaN/],
    [{ properties: new Map() }, /properties is of type Map/],
    [{ properties: { level: 3 } }, /level/],
    [{ properties: cycle }, /nested/],
  ] as const) {
    await assert.rejects(joiner.host(options as never), { code: "invalid", message });
  }
  for (const [data, channel, code] of [
    ["text", 0, "invalid"],
    [null, 0, "invalid"],
    [new Uint8Array(1), "0", "invalid"],
    [new Uint8Array(1), 1n, "invalid"],
    [new Uint8Array(1), -1, "invalid"],
    [new Uint8Array(1), 0x10300, "invalid"],
    [new Uint8Array(9000), Channel.unreliable, "too_large"],
  ] as const) {
    assert.throws(outgoing.send.bind(outgoing, data as never, channel as never), { code });
  }
  await assert.rejects(joiner.join("2222-2222"), { code: "unknown_code" });
  await assert.rejects(openEndpoint("https://example.com"), { code: "invalid" });
  await assert.rejects(openEndpoint(serverUrl, { identity: "x" }), { code: "invalid" });
  await assert.rejects(openClient("lan"), { code: "invalid", message: /browser/ });
  assert.throws(joiner.batch.bind(joiner, () => assert.fail("from the game")), { message: "from the game" });

  outgoing.send(encodeText("still here"));
  assert.equal(decodeText((await nextEvent(incoming, "message")).data), "still here");
});
