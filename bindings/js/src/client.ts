import { Root } from "./root.js";
import { Session } from "./session.js";
import type { JoinOptions, Listing, Page, Query, QuickMatchOptions, SessionOptions } from "./session_types.js";
import type { Config } from "./types.js";
import { createTypeError } from "./values.js";

/** How often a join reads its position in the server's queue, which changes at most once a second. */
const queuePositionIntervalMs = 500;

/** Returns a client for sessions. serverUrl is what rendezvousd prints. It does not wait for the server. */
export async function openClient(serverUrl: string, config: Config = {}): Promise<Client> {
  return new Client(await Root.open("client_open", serverUrl, config));
}

/** One player, who can be in many sessions. */
export class Client {
  readonly #root: Root;

  /** @internal */
  constructor(root: Root) {
    this.#root = root;
  }

  /** Creates a session. */
  host(options: SessionOptions = {}): Promise<Session> {
    return this.#startSession("session_host", options);
  }

  /** Joins the session with code, as a person typed it. */
  join(code: string, options: JoinOptions = {}): Promise<Session> {
    return this.#startSession("session_join", options, code);
  }

  /** Joins the fullest public session that has room and passes the filters, or else creates a public one. */
  quickMatch(options: QuickMatchOptions = {}): Promise<Session> {
    return this.#startSession("session_quick_match", options);
  }

  /** Lists the public sessions of this game and version. */
  async list({ signal, ...query }: Query = {}): Promise<Page> {
    signal?.throwIfAborted();
    const root = this.#root;
    const handle = root.callMethod("search", query) as number;
    const page = await root.waitForEvent(handle, "found", signal, (event) => {
      const found = root.program.callMethod("search_listings", { handle }) as (Omit<Listing, "created"> & { created: number })[];
      return { total: event.total as number, listings: found.map((listing) => ({ ...listing, created: new Date(listing.created * 1000) })) };
    });
    root.closeHandle(handle);
    return page;
  }

  /** Replaces the token with a newer one for the same player. */
  setToken(token: string): void {
    this.#root.callMethod("set_token", { token });
  }

  /** Leaves every session and closes the client. What was sent reliably is still delivered. */
  close(): void {
    this.#root.close();
  }

  async #startSession(method: string, { signal, party, onQueuePosition, ...options }: JoinOptions, code?: string): Promise<Session> {
    signal?.throwIfAborted();
    if (party !== undefined && !(party instanceof Session)) throw createTypeError("party", party, "a Session");
    if (party?.error) throw party.error;
    const handle = this.#root.callMethod(method, { ...options, code, party: party?.handle }) as number;
    const interval = onQueuePosition && this.#watchQueuePosition(handle, onQueuePosition);
    try {
      return await this.#root.waitForEvent(handle, "joined", signal, () => new Session(this.#root, handle).handleJoin());
    } finally {
      clearInterval(interval);
    }
  }

  /** Calls onChange with each new queue position of the session with handle, until the returned interval is cleared. */
  #watchQueuePosition(handle: number, onChange: (position: number) => void): ReturnType<typeof setInterval> {
    let lastPosition = 0;
    return setInterval(() => {
      const position = this.#root.program.callMethod("queue_position", { handle }) as number;
      if (position === lastPosition) return;
      lastPosition = position;
      onChange(position);
    }, queuePositionIntervalMs);
  }
}
