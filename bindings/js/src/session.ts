import { PunchError } from "./errors.js";
import type { FacadeEvent } from "./program.js";
import type { Root } from "./root.js";
import type { Info, Member, SessionEvents } from "./session_types.js";
import { Source } from "./source.js";
import { Channel, type Stats } from "./types.js";
import { checkUint32, createTypeError, viewBytes, type Bytes } from "./values.js";

/** The values of facade.Route. */
const Route = { host: 0, all: 1, member: 2, team: 3 } as const;

/** The fields of the facade's events that have another name here, by type of event. */
const renamedFields: Partial<Record<string, Record<string, string>>> = {
  member_joined: { info: "member" },
  member_changed: { info: "member" },
  member_left: { info: "member" },
  host_changed: { member: "host", data: "state" },
  file_offered: { member: "from" },
  snapshot: { data: "state" },
  messages_lost: { member: "from" },
  owner_changed: { member: "owner" },
  messages_undelivered: { member: "to" },
};

/**
 * This player's membership of a session. A change to the lobby throws at once if the rules forbid it. It takes effect
 * when its event arrives, or else brings `rejected`. What a query returns may be ahead of the events so far.
 */
export class Session extends Source<SessionEvents> {
  #info: Info;
  /** The accepted transfers, by id. Each function settles the promise of acceptFile. */
  readonly #downloads = new Map<number, (error?: PunchError) => void>();

  /** @internal */
  constructor(root: Root, handle: number) {
    super(root, handle, "left");
    this.#info = this.getInfo();
  }

  /** What others need to join, such as "K7QD-4MZX". */
  get code(): string {
    return this.#info.code;
  }

  /** This member's id. */
  get me(): number {
    return this.#info.me;
  }

  /** Whether this member hosts. After a migration it is true from the `hostchanged` event on. */
  get isHost(): boolean {
    return !this.error && (this.callMethod("session_is_host") as boolean);
  }

  /**
   * Sends data to whoever hosts, even if that is this member. A reliable message reaches the game's state exactly once,
   * whatever migrations happen. Every send copies data, and throws `busy` while a reliable channel is 2 MiB behind.
   */
  sendToHost(data: Bytes, channel: number = Channel.reliable): void {
    this.sendMessage(data, channel, Route.host);
  }

  /** Sends data to everyone but this member. */
  sendToAll(data: Bytes, channel: number = Channel.reliable): void {
    this.sendMessage(data, channel, Route.all);
  }

  /** Sends data to member. */
  sendTo(member: number, data: Bytes, channel: number = Channel.reliable): void {
    this.sendMessage(data, channel, Route.member, checkUint32("member", member));
  }

  /** Sends data to everyone on team but this member. */
  sendToTeam(team: string, data: Bytes, channel: number = Channel.reliable): void {
    if (typeof team !== "string") throw createTypeError("team", team, "a string");
    this.sendMessage(data, channel, Route.team, team);
  }

  /** Calls queue, and sends what it has sent together, in as few packets as can be. */
  batch(queue: () => void): void {
    this.checkOpen();
    this.root.program.runBatch(this.handle, queue);
  }

  /** Gives the game's state, for the next host and for late joiners. It must include every message dispatched so far. Host only. */
  publishState(state: Bytes): void {
    this.callMethod("session_publish_state", { data: viewBytes(state) });
  }

  /**
   * Offers content, of up to 4 GiB, to member as name, and returns the transfer's id. It is sent in the background once
   * that member accepts. It throws `busy` if 8 transfers to member have not ended.
   */
  sendFileTo(member: number, content: Blob, name?: string): number {
    return this.#sendFile(checkUint32("member", member), content, name);
  }

  /** Is sendFileTo for each other member. Each receives at its own pace. */
  sendFileToAll(content: Blob, name?: string): number {
    return this.#sendFile(null, content, name);
  }

  /** Accepts the transfer of a `fileoffered` event, and resolves with the verified content, which it collects in memory. */
  acceptFile(transfer: number): Promise<Blob> {
    return new Promise((resolve, reject) => {
      const chunks: BlobPart[] = [];
      this.checkOpen();
      this.root.program.acceptFile(this.handle, checkUint32("transfer", transfer), chunks);
      this.#downloads.set(transfer, (error) => {
        // Go refers to the array until its next garbage collection.
        const parts = chunks.splice(0);
        if (error) reject(error);
        else resolve(new Blob(parts));
      });
    });
  }

  /** Declines an offer, or stops a transfer with member, or by default with everyone. */
  cancelTransfer(transfer: number, member?: number): void {
    this.callMethod("session_cancel_transfer", { transfer, member });
  }

  /** Says whether this player is ready for a round. */
  setReady(ready: boolean): void {
    this.callMethod("session_set_ready", { ready });
  }

  /** Puts this player on team, or with "" on none. */
  setTeam(team: string): void {
    this.callMethod("session_set_team", { team });
  }

  /** Sets one of this player's properties, or with an empty value removes it. */
  setPlayerProperty(key: string, value: string): void {
    this.callMethod("session_set_player_property", { key, value });
  }

  /** Sets this player's fitness to host, for `hostChoice: "score"`. */
  setScore(score: number): void {
    this.callMethod("session_set_score", { score });
  }

  /** Says that this player has loaded the round that has started. */
  setLoaded(): void {
    this.callMethod("session_set_loaded");
  }

  /** Votes, once, on how the latest round ended. `decided` follows. */
  reportOutcome(outcome: string): void {
    this.callMethod("session_report_outcome", { outcome });
  }

  /** Starts a round. Host or owner only. */
  start(): void {
    this.callMethod("session_start");
  }

  /** Ends the round. Host or owner only. */
  backToLobby(): void {
    this.callMethod("session_back_to_lobby");
  }

  /** Renames the session. Host or owner only. */
  setName(name: string): void {
    this.callMethod("session_set_name", { name });
  }

  /** Sets one of the session's properties, or with an empty value removes it. Host or owner only. */
  setProperty(key: string, value: string): void {
    this.callMethod("session_set_property", { key, value });
  }

  /** Lists the session, or stops listing it. Owner only. */
  setPublic(isPublic: boolean): void {
    this.callMethod("session_set_public", { isPublic });
  }

  /** Sets the password for new members, or with "" removes it. Owner only. */
  setPassword(password: string): void {
    this.callMethod("session_set_password", { password });
  }

  /** Changes the number of slots, to no fewer than are taken. Owner only. */
  setMaxPlayers(maxPlayers: number): void {
    this.callMethod("session_set_max_players", { maxPlayers });
  }

  /** Says whether players may join during a round. Host or owner only. */
  setLateJoins(allowed: boolean): void {
    this.callMethod("session_set_late_joins", { allowed });
  }

  /** Says whether only the host and the owner may change anyone's team. Host or owner only. */
  lockTeams(locked: boolean): void {
    this.callMethod("session_lock_teams", { locked });
  }

  /** Puts member on team, whatever the locks and balance. Host or owner only. */
  moveToTeam(member: number, team: string): void {
    this.callMethod("session_move_to_team", { member, team });
  }

  /** Removes member, who may join again. Owner only. */
  kick(member: number, reason?: string): void {
    this.callMethod("session_kick", { member, reason });
  }

  /** Removes member, and keeps its key and subject out. Owner only. */
  ban(member: number, reason?: string): void {
    this.callMethod("session_ban", { member, reason });
  }

  /** Lifts the ban of key. Owner only. */
  unban(key: string): void {
    this.callMethod("session_unban", { key });
  }

  /** Makes member the owner. `ownerchanged` follows. Owner only. */
  transferOwnership(member: number): void {
    this.callMethod("session_transfer_ownership", { member });
  }

  /** Makes member the host, which starts from the last published state. Host or owner only. */
  handOver(member: number): void {
    this.callMethod("session_hand_over", { member });
  }

  /** Ends the session for everyone. Host or owner only. */
  end(reason?: string): void {
    this.callMethod("session_end", { reason });
  }

  /** Returns the text that names the server and the session. {@link Client.join} accepts it in place of a code. */
  getInvite(): string {
    return this.callMethod("session_invite") as string;
  }

  /** Returns the settings, the phase and the roster. */
  getInfo(): Info {
    return this.callMethod("session_info") as Info;
  }

  /** Returns everyone, in the order that they joined. */
  getMembers(): Member[] {
    return this.callMethod("session_members") as Member[];
  }

  /** Returns the member with id, if there is one. */
  getMember(id: number): Member | undefined {
    return this.#findOptional("session_member", { id }) as Member | undefined;
  }

  /** Describes the connection to member, or returns undefined if that is reached only through the host. */
  getStats(member: number): Stats | undefined {
    return this.#findOptional("session_stats", { member }) as Stats | undefined;
  }

  /** Returns the time since the session was created, which is the same for all its members. */
  getClockMs(): number {
    return (this.callMethod("session_clock") as number) / 1000;
  }

  /** Returns how much older the slowest standby's state is than the last that was published. It is 0 except on the host. */
  getStandbyLagMs(): number {
    return (this.callMethod("session_standby_lag") as number) / 1000;
  }

  /** Returns the server's signed result of the latest `decided` event, if there has been one, to send to a backend. */
  getSignedResult(): Uint8Array<ArrayBuffer> | undefined {
    return (this.#findOptional("session_signed_result") as { data: Uint8Array<ArrayBuffer> } | undefined)?.data;
  }

  /** Leaves the session. What was sent reliably is still delivered, and a host hands over. */
  close(): void {
    this.root.closeHandle(this.handle);
  }

  /** @internal */
  protected handleFacadeEvent(event: FacadeEvent): void {
    const { type, member, data, channel, toHost, fromHost } = event;
    const payloadSize = (data as Uint8Array | undefined)?.length;
    switch (type) {
      case "message":
        this.emitEvent(type, { from: member, data, channel, toHost, fromHost }, payloadSize);
        break;
      case "joined":
        this.handleJoin();
        break;
      case "party_moved":
        this.emitEvent("partymoved", { session: new Session(this.root, event.session as number) });
        break;
      case "file_offered":
        this.emitEvent("fileoffered", { ...convertFields(event), digest: this.callMethod("session_file_digest", { transfer: event.transfer }) });
        break;
      case "transfer_ended":
        this.#endDownload(event.transfer as number, event.error as PunchError | undefined);
        this.emitEvent("transferended", convertFields(event));
        break;
      default:
        this.emitEvent(type.replaceAll("_", ""), convertFields(event), payloadSize);
    }
  }

  /**
   * Handles the facade's event `joined`, and pauses the later ones until there is a listener. A snapshot counts every event
   * that has been read from the Go program as included, so none may wait in JavaScript. @internal
   */
  handleJoin(): this {
    this.#info = this.getInfo();
    this.callMethod("session_set_paused", { paused: this.isHoldingEvents });
    return this;
  }

  /** @internal */
  protected override handleRelease(): void {
    if (!this.error) this.callMethod("session_set_paused", { paused: false });
  }

  /** @internal */
  protected override handleEnd(error: PunchError): void {
    for (const transfer of this.#downloads.keys()) this.#endDownload(transfer, error);
    super.handleEnd(error);
  }

  #endDownload(transfer: number, error: PunchError | undefined): void {
    this.#downloads.get(transfer)?.(error);
    this.#downloads.delete(transfer);
  }

  /** Offers content to member, or to all if that is null. The default of name is that of a File. */
  #sendFile(member: number | null, content: Blob, name = content instanceof File ? content.name : ""): number {
    this.checkOpen();
    if (!(content instanceof Blob)) throw createTypeError("content", content, "a Blob or a File");
    if (typeof name !== "string") throw createTypeError("name", name, "a string");
    return this.root.program.sendFile(this.handle, member, name, content);
  }

  /** Is callMethod, but returns undefined in place of `not_found`. */
  #findOptional(method: string, params?: object): unknown {
    try {
      return this.callMethod(method, params);
    } catch (error) {
      if (error instanceof PunchError && error.code === "not_found") return undefined;
      throw error;
    }
  }
}

/** Returns the fields of event under their names in {@link SessionEvents}. */
function convertFields(event: FacadeEvent): object {
  const newNames = renamedFields[event.type] ?? {};
  const omittedNames = ["type", "source", ...Object.values(newNames)];
  const fields = Object.entries(event).filter(([name]) => !omittedNames.includes(name));
  return Object.fromEntries(fields.map(([name, value]) => [newNames[name] ?? name, value]));
}
