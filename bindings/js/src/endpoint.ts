import type { FacadeEvent } from "./program.js";
import { Root } from "./root.js";
import { Source, type SourceEvents } from "./source.js";
import { Channel, type Abortable, type Config, type Path, type Properties, type Stats } from "./types.js";
import type { Bytes } from "./values.js";

/** The settings of an {@link Endpoint}. */
export interface EndpointConfig extends Config {
  /**
   * Decides whether the player with key may join: true admits it, and false or a reason refuses it. So does an
   * exception, or no decision within joinTimeoutMs. The default admits everyone who has the code.
   */
  admit?: (key: string) => boolean | string | Promise<boolean | string>;
}

/** Options of {@link Endpoint.host}. */
export interface ListenerOptions extends Abortable {
  /** If set, {@link Client.list} finds the listener, with its properties. */
  name?: string;
  properties?: Properties;
  password?: string;
  /** At most 250. The default is no limit. */
  maxPlayers?: number;
  /** Derives the code from the identity, the game and the name. */
  stableCode?: boolean;
}

/** Options of {@link Endpoint.join}. */
export interface ConnectionOptions extends Abortable {
  password?: string;
}

/** The events of a {@link Connection}, with their fields. */
export interface ConnectionEvents extends SourceEvents {
  message: { data: Uint8Array<ArrayBuffer>; channel: number };
  /** The connection has moved to another path. A game need not act on it. */
  path: { path: Path; reason: string };
}

/** The events of a {@link Listener}, with their fields. */
export interface ListenerEvents extends SourceEvents {
  /** A player has joined. */
  connection: { connection: Connection };
}

/** Returns an endpoint for connections between two players. serverUrl is what rendezvousd prints. It does not wait for the server. */
export async function openEndpoint(serverUrl: string, { admit, ...config }: EndpointConfig = {}): Promise<Endpoint> {
  return new Endpoint(await Root.open("endpoint_open", serverUrl, config, { screenJoiners: admit !== undefined }), admit);
}

/** One player, who can host and join any number of connections. */
export class Endpoint {
  /** The key that peers know this player by. */
  readonly key: string;
  readonly #root: Root;

  /** @internal */
  constructor(root: Root, admit: EndpointConfig["admit"]) {
    this.#root = root;
    this.key = root.callMethod("key") as string;
    root.onNewSource = (event) => {
      if (event.type === "knock" && admit) void this.#decideAdmission(event.source, () => admit(event.key as string));
      if (event.type === "connected") this.#acceptConnection(event);
    };
  }

  /** Registers a code, and resolves once players can join it. */
  async host({ signal, ...options }: ListenerOptions = {}): Promise<Listener> {
    signal?.throwIfAborted();
    const handle = this.#root.callMethod("host", options) as number;
    return this.#root.waitForEvent(handle, "hosting", signal, (event) => new Listener(this.#root, handle, event.code as string));
  }

  /** Joins code, as a person typed it. It resolves as soon as messages can be sent, which is before the best path is known. */
  async join(code: string, { signal, ...options }: ConnectionOptions = {}): Promise<Connection> {
    signal?.throwIfAborted();
    const handle = this.#root.callMethod("join", { ...options, code }) as number;
    return this.#root.waitForEvent(handle, "connected", signal, (event) => new Connection(this.#root, event));
  }

  /** Calls queue, and sends what it has sent on this endpoint's connections together, in as few packets as can be. */
  batch(queue: () => void): void {
    this.#root.checkOpen();
    this.#root.program.runBatch(this.#root.handle, queue);
  }

  /** Returns this player's position in the queue of a busy server: 1 if it is next, and 0 if it is not queued. */
  getQueuePosition(): number {
    return this.#root.callMethod("queue_position") as number;
  }

  /** Replaces the token with a newer one for the same player. */
  setToken(token: string): void {
    this.#root.callMethod("set_token", { token });
  }

  /** Closes the endpoint, with its listeners and connections. What was sent reliably is still delivered. */
  close(): void {
    this.#root.close();
  }

  /** Passes the connection of a `connected` event to its listener, or closes it if that has been closed. */
  #acceptConnection(event: FacadeEvent): void {
    const connection = new Connection(this.#root, event);
    const listener = this.#root.receivers.get(event.listener as number);
    if (listener) listener.handleEvent({ ...event, connection });
    else connection.close();
  }

  /** Answers the pending admission with handle as decide says. */
  async #decideAdmission(handle: number, decide: () => boolean | string | Promise<boolean | string>): Promise<void> {
    const { receivers, program } = this.#root;
    const ignore = () => undefined;
    receivers.set(handle, { handleEvent: ignore, handleClose: ignore });
    let decision: boolean | string = false;
    try {
      decision = await decide();
    } finally {
      if (decision !== true) this.#root.closeHandle(handle, typeof decision === "string" ? decision : "");
      else if (receivers.delete(handle)) program.callMethod("admit", { handle });
    }
  }
}

/** A code that players join. */
export class Listener extends Source<ListenerEvents> {
  #code: string;

  /** @internal */
  constructor(root: Root, handle: number, code: string) {
    super(root, handle, "closed");
    this.#code = code;
  }

  /** What players need to join, such as "K7QD-4MZX". */
  get code(): string {
    return this.#code;
  }

  /** Gives up the code. The connections that it has dispatched go on, and the others are closed. */
  close(): void {
    this.root.closeHandle(this.handle);
  }

  /** @internal */
  protected handleFacadeEvent(event: FacadeEvent): void {
    if (event.type === "hosting") this.#code = event.code as string;
    if (event.type === "connected") this.emitEvent("connection", { connection: event.connection });
  }

  /** @internal */
  protected override handleDiscard({ connection }: Event & { connection?: Connection }): void {
    connection?.close();
  }
}

/** A connection to one peer. */
export class Connection extends Source<ConnectionEvents> {
  /** The peer's key. */
  readonly key: string;
  /** Who the peer's token says that it is. It is empty on a server that requires no tokens. */
  readonly subject: string;

  /** @internal */
  constructor(root: Root, connected: FacadeEvent) {
    super(root, connected.source, "closed");
    this.key = connected.key as string;
    this.subject = this.callMethod("subject") as string;
  }

  /** Sends a copy of data. It throws `busy`, having sent nothing, while a reliable channel is 2 MiB behind. */
  send(data: Bytes, channel: number = Channel.reliable): void {
    this.sendMessage(data, channel);
  }

  /** Returns the path, round trip and counters. */
  getStats(): Stats {
    return this.callMethod("connection_stats") as Stats;
  }

  /** Ends the connection. The peer gets what was sent reliably, and then reason, cut to 256 bytes. */
  close(reason?: string): void {
    this.root.closeHandle(this.handle, reason);
  }

  /** @internal */
  protected handleFacadeEvent({ type, data, channel, path, reason }: FacadeEvent): void {
    if (type === "message") this.emitEvent(type, { data, channel }, (data as Uint8Array).length);
    if (type === "path") this.emitEvent(type, { path, reason });
  }
}
