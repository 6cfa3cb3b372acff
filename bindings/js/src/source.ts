import { PunchError, type ErrorCode } from "./errors.js";
import type { FacadeEvent } from "./program.js";
import { readEndError, type Root } from "./root.js";
import { checkUint32, viewBytes, type Bytes } from "./values.js";

/** The events that every {@link Source} has. */
export interface SourceEvents {
  /** The last event. */
  ended: { error: PunchError };
}

/** An event with the fields that its type has. */
export type SourceEvent<Fields> = Event & Readonly<Fields>;

/** Bounds the memory of the events that wait for a first listener, in bytes. An event counts as its payload and heldEventSize. */
const maxHeldSize = 64 << 20;
const heldEventSize = 256;

/**
 * A session, a connection or a listener. Its events wait until it has a first listener, so none is lost while a game
 * loads. Add all its listeners together, with no `await` between them.
 */
export abstract class Source<Events extends SourceEvents> extends EventTarget {
  /** @internal */
  readonly root: Root;
  /** @internal */
  readonly handle: number;
  #error: PunchError | undefined;
  /** Undefined once events are dispatched as they come. */
  #heldEvents: Event[] | undefined = [];
  #heldSize = 0;

  /** closeCode is the code with which it ends when this side closes it. @internal */
  constructor(root: Root, handle: number, closeCode: ErrorCode) {
    super();
    this.root = root;
    this.handle = handle;
    root.receivers.set(handle, {
      handleEvent: (event) => {
        if (event.type === "ended") this.handleEnd(readEndError(event));
        else this.handleFacadeEvent(event);
      },
      handleClose: (error) => {
        for (const event of this.#heldEvents?.splice(0) ?? []) this.handleDiscard?.(event);
        this.handleEnd(error ?? new PunchError(closeCode, "closed by this player"));
      },
    });
  }

  /** Why it has ended, or undefined if it has not. Afterwards every method but `close` throws this. */
  get error(): PunchError | undefined {
    return this.#error;
  }

  override addEventListener<Type extends keyof Events & string>(
    type: Type,
    listener: (event: SourceEvent<Events[Type]>) => unknown,
    options?: AddEventListenerOptions | boolean,
  ): void;
  override addEventListener(type: keyof Events & string, listener: EventListenerObject | null, options?: AddEventListenerOptions | boolean): void;
  override addEventListener(type: string, listener: unknown, options?: AddEventListenerOptions | boolean): void {
    super.addEventListener(type, listener as EventListener, options);
    if (this.#heldEvents) queueMicrotask(this.#releaseHeldEvents.bind(this));
  }

  override removeEventListener<Type extends keyof Events & string>(
    type: Type,
    listener: (event: SourceEvent<Events[Type]>) => unknown,
    options?: EventListenerOptions | boolean,
  ): void;
  override removeEventListener(type: keyof Events & string, listener: EventListenerObject | null, options?: EventListenerOptions | boolean): void;
  override removeEventListener(type: string, listener: unknown, options?: EventListenerOptions | boolean): void {
    super.removeEventListener(type, listener as EventListener, options);
  }

  /** Converts event, which is not `ended`, and emits it. @internal */
  protected abstract handleFacadeEvent(event: FacadeEvent): void;

  /** Whether events wait for a first listener. @internal */
  protected get isHoldingEvents(): boolean {
    return this.#heldEvents !== undefined;
  }

  /** Called once, after the held events have been dispatched. @internal */
  protected handleRelease?(): void;

  /** Called for each held event that a close discards. @internal */
  protected handleDiscard?(event: Event): void;

  /** Dispatches an event of type with fields, or holds it. payloadSize is the bytes that the fields retain. @internal */
  protected emitEvent(type: string, fields: object, payloadSize = 0): void {
    const event = Object.assign(new Event(type), fields);
    if (!this.#heldEvents) {
      this.dispatchEvent(event);
      return;
    }
    this.#heldEvents.push(event);
    this.#heldSize += heldEventSize + payloadSize;
    if (this.#heldSize > maxHeldSize) this.#releaseHeldEvents();
  }

  /** Calls the facade's method on this source, with params. @internal */
  protected callMethod(method: string, params?: object): unknown {
    this.checkOpen();
    return this.root.program.callMethod(method, { ...params, handle: this.handle });
  }

  /** Sends data on channel. route and recipient apply to a session. @internal */
  protected sendMessage(data: Bytes, channel: number, route = 0, recipient: number | string = 0): void {
    this.checkOpen();
    this.root.program.sendMessage(this.handle, viewBytes(data), checkUint32("channel", channel), route, recipient);
  }

  /** Throws if this source has ended. @internal */
  protected checkOpen(): void {
    if (this.#error) throw this.#error;
  }

  /** Records error, and emits it as the last event. @internal */
  protected handleEnd(error: PunchError): void {
    this.#error = error;
    this.emitEvent("ended", { error });
  }

  #releaseHeldEvents(): void {
    const events = this.#heldEvents;
    if (!events) return;
    // A listener may close this source, which replaces the remaining events.
    for (let event = events.shift(); event; event = events.shift()) this.dispatchEvent(event);
    this.#heldEvents = undefined;
    this.handleRelease?.();
  }
}
