import { PunchError } from "./errors.js";
import { TabIdentity } from "./identity.js";
import { loadProgram } from "./loader.js";
import type { EventSink, FacadeEvent, Program } from "./program.js";
import type { Config } from "./types.js";

/** Receives the events of one handle. The last is `ended`, unless the handle is closed first. */
export interface Receiver {
  handleEvent(event: FacadeEvent): void;
  /** Called if the root or the page closes the handle, which then has no more events. */
  handleClose(error?: PunchError): void;
}

/** Returns the error of an `ended` event. */
export function readEndError(event: FacadeEvent): PunchError {
  return Object.assign(event.error as PunchError, { retryAfterMs: event.retryAfterMs });
}

/** Settles as promise does, or rejects as soon as signal aborts. */
function raceWithSignal<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal?.reason as Error);
    };
    signal?.addEventListener("abort", abort);
    void promise.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

/** The handle of an endpoint or a client, which routes the events of everything that was started on it. */
export class Root implements EventSink {
  readonly program: Program;
  readonly handle: number;
  readonly receivers = new Map<number, Receiver>();
  /** Called for the first event of a handle that the Go program has created by itself. */
  onNewSource: ((event: FacadeEvent) => void) | undefined;

  readonly #tabIdentity: TabIdentity | undefined;
  #error: PunchError | undefined;

  /** Loads the program, and calls method with serverUrl, config and extraParams. */
  static async open(method: string, serverUrl: string, { signal, ...config }: Config, extraParams?: object): Promise<Root> {
    signal?.throwIfAborted();
    const program = await raceWithSignal(loadProgram(), signal);
    const createSecret = () => program.callMethod("identity_create") as string;
    const scope = JSON.stringify([method, serverUrl, config.game]);
    const tabIdentity = config.identity === undefined ? new TabIdentity(scope, createSecret) : undefined;
    try {
      const identity = tabIdentity?.secret ?? config.identity;
      return new Root(program, program.callMethod(method, { ...config, ...extraParams, serverUrl, identity }) as number, tabIdentity);
    } catch (error) {
      tabIdentity?.release();
      throw error;
    }
  }

  private constructor(program: Program, handle: number, tabIdentity: TabIdentity | undefined) {
    this.program = program;
    this.handle = handle;
    this.#tabIdentity = tabIdentity;
    program.roots.set(handle, this);
  }

  /** Calls the facade's method on this root, with params. */
  callMethod(method: string, params?: object): unknown {
    this.checkOpen();
    return this.program.callMethod(method, { ...params, handle: this.handle });
  }

  /** Throws if this root has been closed. */
  checkOpen(): void {
    if (this.#error) throw this.#error;
  }

  /**
   * Waits for the event of handle whose type is readyType, and resolves with what create returns for it. It rejects if
   * handle ends first, and closes handle if signal aborts.
   */
  waitForEvent<T>(handle: number, readyType: string, signal: AbortSignal | undefined, create: (event: FacadeEvent) => T): Promise<T> {
    return new Promise((resolve, reject) => {
      const fail = (error: Error) => {
        signal?.removeEventListener("abort", abort);
        reject(error);
      };
      const abort = () => {
        fail(signal?.reason as Error);
        this.closeHandle(handle);
      };
      signal?.addEventListener("abort", abort);
      this.receivers.set(handle, {
        handleEvent(event) {
          if (event.type === "ended") fail(readEndError(event));
          if (event.type !== readyType) return;
          signal?.removeEventListener("abort", abort);
          resolve(create(event));
        },
        handleClose(error) {
          fail(error ?? new PunchError("closed", "the call was cancelled, because its endpoint, client or page was closed"));
        },
      });
    });
  }

  /** Closes handle and tells its peer reason, unless it has ended. */
  closeHandle(handle: number, reason?: string): void {
    const receiver = this.receivers.get(handle);
    if (!receiver) return;
    this.program.callMethod("close", { handle, reason });
    this.receivers.delete(handle);
    receiver.handleClose();
  }

  /** Closes this root and everything that was started on it. */
  close(): void {
    if (this.#error) return;
    this.callMethod("close");
    this.#end(new PunchError("closed", "the endpoint or client has been closed"), undefined);
  }

  handleEvent(event: FacadeEvent): void {
    const receiver = this.receivers.get(event.source);
    if (event.type === "ended") this.receivers.delete(event.source);
    if (receiver) receiver.handleEvent(event);
    else this.onNewSource?.(event);
  }

  handleExit(error: PunchError): void {
    this.#end(error, error);
  }

  #end(rootError: PunchError, receiverError: PunchError | undefined): void {
    this.#error = rootError;
    this.program.roots.delete(this.handle);
    this.#tabIdentity?.release();
    const receivers = [...this.receivers.values()];
    this.receivers.clear();
    for (const receiver of receivers) receiver.handleClose(receiverError);
  }

  /** Closes everything that was started. The root stays open, since the browser may restore the page from its back/forward cache. */
  handlePageHide(): void {
    this.#tabIdentity?.save(false);
    for (const handle of [...this.receivers.keys()].reverse()) this.closeHandle(handle, "the page was closed");
  }

  handlePageShow(): void {
    this.#tabIdentity?.save(true);
  }
}
