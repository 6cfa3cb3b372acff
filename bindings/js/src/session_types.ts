import type { PunchError } from "./errors.js";
import type { Session } from "./session.js";
import type { SourceEvents } from "./source.js";
import type { Abortable, Properties } from "./types.js";

/** Where a session is in its round. */
export type Phase = "lobby" | "loading" | "playing";

/** A side that players can take. */
export interface Team {
  name: string;
  /** The default, 0, is no limit of its own. */
  maxPlayers?: number;
}

/** Describes a player. */
export interface JoinOptions extends Abortable {
  playerName?: string;
  playerProperties?: Properties;
  /** This player's fitness to host, with `hostChoice: "score"`. */
  score?: number;
  /** The password to give, or to set. */
  password?: string;
  /** A session of the same client that this player hosts or owns. All its members follow with `partymoved`, or nobody joins. */
  party?: Session;
  /** How long after `reconnecting` the session ends. The default is 120,000, or seatHoldMs if that is longer. */
  reconnectTimeoutMs?: number;
  /** Called when this player's position in the queue of a busy server changes: 1 if it is next, and 0 once it is not queued. */
  onQueuePosition?: (position: number) => void;
}

/** Describes a player and the session that it creates. The defaults make an unlisted session of 8 that survives its host. */
export interface SessionOptions extends JoinOptions {
  name?: string;
  properties?: Properties;
  /** Lists the session. Otherwise only its code leads to it. */
  isPublic?: boolean;
  /** At most 250. */
  maxPlayers?: number;
  /** The host takes no slot, team or vote. */
  headless?: boolean;
  /** Derives the code from the identity, the game and the name. */
  stableCode?: boolean;
  teams?: readonly Team[];
  /** Keeps the teams even. */
  autoBalance?: boolean;
  /** A round starts by itself once so many players are ready. If this and startReadyPerTeam are 0, only {@link Session.start} starts it. */
  startReady?: number;
  startReadyPerTeam?: number;
  /** If set, play waits so long for everyone to call {@link Session.setLoaded}. */
  loadTimeoutMs?: number;
  /** Lets players join during a round. */
  lateJoins?: boolean;
  /** How long a slot is kept for a member who has dropped. The default is 30,000. */
  seatHoldMs?: number;
  /** Makes whoever hosts the owner. By default the creator is. */
  hostOwns?: boolean;
  /** Links every member to every other. By default the host passes messages on. */
  mesh?: boolean;
  /** The default is "migrate". */
  onHostLoss?: "migrate" | "wait" | "end";
  /** How the next host is chosen. The default is "network". */
  hostChoice?: "network" | "seniority" | "score";
  /** How long the host may be silent. The default is 500 if the session migrates, and otherwise 10,000. */
  hostTimeoutMs?: number;
}

/** Options of {@link Client.quickMatch}. */
export interface QuickMatchOptions extends SessionOptions {
  /** Comparisons of a session's properties, such as "map=dust" and "skill>=3". */
  filters?: readonly string[];
  /** If set, the highest {@link Listing.pingMs} to accept. */
  maxPingMs?: number;
}

/** A member as a round began. */
export interface Player {
  /** Never 0, and never reused. Ids can jump, so do not use them as indexes. */
  id: number;
  key: string;
  /** Who the player's token says that it is, on a server that requires tokens. */
  subject: string;
  /** Empty for none. */
  team: string;
}

/** A player in a session. That player chose its name and properties, so show them as text. */
export interface Member extends Player {
  name: string;
  properties: Properties;
  score: number;
  ready: boolean;
  loaded: boolean;
  /** It has dropped, and its slot is held. */
  away: boolean;
  headless: boolean;
}

/** The state of a session. */
export interface Info {
  code: string;
  name: string;
  properties: Properties;
  me: number;
  host: number;
  /** The member that may kick, ban and set the password. A migration does not change it. */
  owner: number;
  /** Rises with each new host. */
  epoch: number;
  /** The standbys, which receive snapshots and are next to host. */
  heirs: number[];
  maxPlayers: number;
  teams: Required<Team>[];
  phase: Phase;
  /** The latest round, from 1, and its players. */
  round: number;
  roster: Player[];
  isPublic: boolean;
  hasPassword: boolean;
  teamsLocked: boolean;
  lateJoins: boolean;
  /** The keys of banned players. */
  banned: string[];
}

/** The events of a {@link Session}, with their fields. */
export interface SessionEvents extends SourceEvents {
  /** toHost marks one sent with sendToHost, and fromHost one that the host sent in any other way. */
  message: { from: number; data: Uint8Array<ArrayBuffer>; channel: number; toHost: boolean; fromHost: boolean };
  /** The first events are one of these for each member, this one included, and then `hostchanged`. */
  memberjoined: { member: Member };
  /** restarted says that a new run of its game has taken its slot, so the last messages of the earlier run may be missing. */
  memberchanged: { member: Member; restarted: boolean };
  memberleft: { member: Member; error: PunchError };
  /** Something in {@link Session.getInfo} has changed. */
  settingschanged: object;
  /** For the new host, state is the latest snapshot, and the messages that it lacks come next. Otherwise it is empty. */
  hostchanged: { host: number; epoch: number; state: Uint8Array<ArrayBuffer> };
  ownerchanged: { owner: number };
  /** The host's latest state, for a member that has joined or has missed messages. */
  snapshot: { state: Uint8Array<ArrayBuffer> };
  /** Some reliable messages from a member will never arrive. */
  messageslost: { from: number };
  /** Some of this member's reliable messages to another have been given up. */
  messagesundelivered: { to: number };
  /** A round has begun, at clockMs of {@link Session.getClockMs}. */
  started: { round: number; clockMs: number };
  /** Everyone has loaded, or the time is up. */
  allloaded: { late: number[] };
  backinlobby: object;
  /** The server has counted the reported outcomes. */
  decided: { round: number; outcome: string; disputed: boolean };
  /** The party's host has taken everyone into session. */
  partymoved: { session: Session };
  /** The server has refused a change, because another came first. */
  rejected: { error: PunchError };
  /** Neither the server nor the game is reachable, so pause. `reconnected` or `ended` follows. */
  reconnecting: object;
  reconnected: object;
  /** A member offers a file of total bytes, whose SHA-256 in hexadecimal is digest. Accept or cancel it within 2 minutes. */
  fileoffered: { transfer: number; from: number; name: string; total: number; digest: string };
  /** On both sides: bytes of total have arrived. member is the other side. */
  transferprogress: { transfer: number; member: number; bytes: number; total: number };
  /** On both sides. There is no error if the file has arrived. remaining counts the members to which it is still on its way. */
  transferended: { transfer: number; member: number; remaining: number; error?: PunchError };
}

/** Selects and orders public sessions. The defaults give the 50 fullest. */
export interface Query extends Abortable {
  /** Part of the session's name, in any case. */
  name?: string;
  /** As in {@link QuickMatchOptions}. */
  filters?: readonly string[];
  /** Leaves out sessions that are full, or closed for a round. */
  joinable?: boolean;
  /** If set, leaves out sessions whose pingMs is higher or unknown. */
  maxPingMs?: number;
  order?: "players" | "name" | "age" | "property" | "ping";
  orderProperty?: string;
  reverse?: boolean;
  offset?: number;
  /** At most 50. */
  limit?: number;
}

/** A public session. Its host chose its name and properties, so show them as text. */
export interface Listing {
  code: string;
  name: string;
  properties: Properties;
  phase: Phase;
  players: number;
  maxPlayers: number;
  hasPassword: boolean;
  joinable: boolean;
  /** If true, the code is for {@link Endpoint.join}, and otherwise for {@link Client.join}. */
  isListener: boolean;
  created: Date;
  /** The estimated round trip to the host, or 0 if it is unknown. */
  pingMs: number;
}

/** Part of a search's result. total counts the sessions on all pages. */
export interface Page {
  listings: Listing[];
  total: number;
}
