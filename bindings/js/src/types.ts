/** The kinds of channel. Each has 256 channels, such as `Channel.reliable + 3`, and a stall on one delays no other. */
export const Channel = {
  /** At most once, in any order. */
  unreliable: 0x000,
  /** At most once, and never after a later message. */
  sequenced: 0x100,
  /** Exactly once, in any order. */
  reliableUnordered: 0x200,
  /** Exactly once, in order. This is the default. */
  reliable: 0x300,
} as const;

/** A game's own keys and values. Those that this package returns have no prototype. */
export type Properties = Readonly<Record<string, string>>;

/** Options of a call that waits. */
export interface Abortable {
  /** Cancels the call, which then rejects with the signal's reason. It has no effect once the call has resolved. */
  signal?: AbortSignal;
}

/** The settings of an endpoint or a client. */
export interface Config extends Abortable {
  /** At most 64 bytes. To another game a code is unknown. */
  game?: string;
  /** At most 64 bytes. Another version gets `version_mismatch`. */
  version?: string;
  /** The player's secret, from {@link createIdentity}. The default is one that lasts as long as the tab. */
  identity?: string;
  /** A JWT from the game's backend, for a server that requires one. */
  token?: string;
  /** Keeps this player's address from every peer. */
  relayOnly?: boolean;
  /** Keeps a direct path that works, even if a relay has less loss or delay. */
  noQualityRelaying?: boolean;
  /** How long hosting or joining may take. The default is 10,000. */
  joinTimeoutMs?: number;
  /** How long a peer may be silent. The default is 30,000, and the least 6,000. */
  peerTimeoutMs?: number;
  /** Logs changes of state to the console. */
  verbose?: boolean;
}

/** The kind of route that a connection uses. */
export type Path = "none" | "rendezvous" | "relay" | "direct";

/** The state of the connection to one peer. */
export interface Stats {
  path: Path;
  /** Why it has that path, for a player. */
  reason: string;
  /** The same for a program, such as `both_symmetric`. */
  reasonCode: string;
  rttMs: number;
  jitterMs: number;
  /** The share of recent packets that were lost, from 0 to 1. */
  loss: number;
  maxPacketSize: number;
  bytesSent: number;
  bytesReceived: number;
  /** Not yet sent or, if reliable, acknowledged. */
  bytesQueued: number;
  /** Unreliable messages that were sent faster than the path carries them. */
  unreliableDropped: number;
}
