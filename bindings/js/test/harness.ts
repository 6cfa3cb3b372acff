// test/npm runs these tests against the installed package, with a server's URL in PUNCH_SERVER.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { load, openClient, openEndpoint, type Client, type Config, type Endpoint, type EndpointConfig } from "punchthrough";
import type { Connection, ConnectionEvents, Listener, ListenerEvents, Session, SessionEvents } from "punchthrough";

export const serverUrl = process.env.PUNCH_SERVER ?? assert.fail("PUNCH_SERVER is not set");

// A failed load must not be final.
await assert.rejects(load({ wasm: new Uint8Array(8) }), { name: "PunchError", code: "system" });
await load({ wasm: await readFile(new URL(import.meta.resolve("punchthrough/punchthrough.wasm"))) });

/** Session options that keep a busy machine from replacing a host. */
export const slowMachine = { hostTimeoutMs: 30_000 };

/** Returns the settings of a player whose game only the test t has. */
function createConfig(t: TestContext): Config {
  return { game: t.name.slice(0, 64), joinTimeoutMs: 60_000 };
}

export async function createClient(t: TestContext, config?: Config): Promise<Client> {
  const client = await openClient(serverUrl, { ...createConfig(t), ...config });
  t.after(client.close.bind(client));
  return client;
}

export async function createEndpoint(t: TestContext, config?: EndpointConfig): Promise<Endpoint> {
  const endpoint = await openEndpoint(serverUrl, { ...createConfig(t), ...config });
  t.after(endpoint.close.bind(endpoint));
  return endpoint;
}

type EventsOf<Source> = Source extends Session ? SessionEvents : Source extends Connection ? ConnectionEvents : ListenerEvents;

/** Resolves with the next event of type. */
export async function nextEvent<Source extends Session | Connection | Listener, Type extends keyof EventsOf<Source> & string>(
  source: Source,
  type: Type,
): Promise<EventsOf<Source>[Type]> {
  const [event] = (await once(source, type)) as [EventsOf<Source>[Type]];
  return event;
}

/** Resolves once condition holds. The test's timeout bounds it. */
export async function waitUntil(condition: () => unknown): Promise<void> {
  while (!condition()) await setTimeout(10);
}

export function encodeText(text: string): Uint8Array {
  return new TextEncoder().encode(text);
}

export function decodeText(data: Uint8Array): string {
  return new TextDecoder().decode(data);
}
