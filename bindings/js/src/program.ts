import { PunchError } from "./errors.js";
import { defineGo, type Go } from "./go_runtime.js";
import { decodeError, decodeValue, encodeParams, type EncodedError } from "./values.js";

/** An event of the facade, decoded. */
export interface FacadeEvent {
  type: string;
  source: number;
  [field: string]: unknown;
}

/** What a program tells an endpoint or a client. */
export interface EventSink {
  handleEvent(event: FacadeEvent): void;
  handlePageHide(): void;
  handlePageShow(): void;
  handleExit(error: PunchError): void;
}

type Outcome = { result?: unknown; error?: EncodedError } | null;

/** The functions that wasm/main.go adds to the object that it is given. The Go source documents their parameters. */
interface GoExports {
  call(method: string, params: unknown): Outcome;
  send(handle: number, data: Uint8Array, length: number, channel: number, route: number, recipient: number | string): Outcome;
  batch(handle: number, queue: () => void): Outcome;
  sendFile(handle: number, member: number | null, name: string, content: Blob): Outcome;
  acceptFile(handle: number, transfer: number, chunks: BlobPart[]): Outcome;
  getEvent(): unknown;
  leaveNow(): void;
  finish(timeoutMs: number, onDone: (outcome: Outcome) => void): void;
}

/** The WebAssembly exports. wasm/events.go documents readEvent. */
interface InstanceExports extends WebAssembly.Exports {
  mem: WebAssembly.Memory;
  readEvent: (root: number) => number;
}

/** The fields of eventHeader in wasm/events.go. */
type EventHeader = [isMessage: number, source: number, address: number, length: number, channel: number, member: number, flags: number];
const eventHeaderLength = 7;

/** The global property through which the Go program is given its port, while it starts. */
const portName = "punchthroughPort";
const flagToHost = 1;
const flagFromHost = 2;

/** Calls action while the global object has globals, and then restores its own properties of those names. */
function runWithGlobals(globals: Record<string, unknown>, action: () => void): void {
  const saved = Object.keys(globals).map((name) => ({ name, descriptor: Object.getOwnPropertyDescriptor(globalThis, name) }));
  // An assignment would call any setter, which the restoration could not undo.
  for (const { name, descriptor } of saved) {
    Object.defineProperty(globalThis, name, { value: globals[name], configurable: descriptor?.configurable ?? true });
  }
  try {
    action();
  } finally {
    for (const { name, descriptor } of saved) {
      if (descriptor) Object.defineProperty(globalThis, name, descriptor);
      else Reflect.deleteProperty(globalThis, name);
    }
  }
}

function unwrapOutcome(outcome: Outcome): unknown {
  if (outcome?.error) throw decodeError(outcome.error);
  return outcome?.result;
}

/**
 * The running Go program. It can produce an event only while it runs, so each of its runs is followed by a poll in a
 * microtask. Delivery therefore needs no timer or animation frame.
 */
export class Program {
  /** The open endpoints and clients, by handle. */
  readonly roots = new Map<number, EventSink>();

  readonly #exports = {} as GoExports;
  #go!: Go;
  #instance!: InstanceExports;
  #isPollQueued = false;

  /** Starts an instance of module. */
  static async start(module: WebAssembly.Module): Promise<Program> {
    const program = new Program();
    await program.#run(module);
    return program;
  }

  async #run(module: WebAssembly.Module): Promise<void> {
    // A global named process would make other libraries take the page for Node.js.
    const scope: Record<string, unknown> = { crypto, performance, TextEncoder, TextDecoder };
    const go = new (defineGo(scope))();
    this.#go = go;
    go.argv = ["punchthrough", portName];

    const resume = go._resume.bind(go);
    go._resume = () => {
      this.#queuePoll();
      resume();
    };

    const instance = await WebAssembly.instantiate(module, go.importObject);
    this.#instance = instance.exports as InstanceExports;
    const { fs, process, path } = scope;
    runWithGlobals({ fs, process, path, [portName]: this.#exports }, () => {
      void go.run(instance).finally(this.#handleExit.bind(this));
    });
    if (!Object.hasOwn(this.#exports, "call")) throw new Error("the file is not the WebAssembly program of this package");
    if ("onpagehide" in globalThis) this.#listenToPage();
  }

  #listenToPage(): void {
    addEventListener("pagehide", () => {
      this.#exports.leaveNow();
      for (const sink of this.roots.values()) sink.handlePageHide();
    });
    addEventListener("pageshow", () => {
      for (const sink of this.roots.values()) sink.handlePageShow();
    });
  }

  /** Calls the facade's method with params, and returns its result or throws its error. */
  callMethod(method: string, params: object = {}): unknown {
    return decodeValue(unwrapOutcome(this.#exports.call(method, encodeParams(params))));
  }

  /** Sends data by the connection or session with handle. recipient is the member or the team that route needs. */
  sendMessage(handle: number, data: Uint8Array, channel: number, route: number, recipient: number | string): void {
    unwrapOutcome(this.#exports.send(handle, data, data.length, channel, route, recipient));
  }

  /** Calls queue, and defers what it sends by the endpoint or session with handle until it returns. */
  runBatch(handle: number, queue: () => void): void {
    // An exception must not unwind through Go's stack.
    const exceptions: unknown[] = [];
    const outcome = this.#exports.batch(handle, () => {
      try {
        queue();
      } catch (exception) {
        exceptions.push(exception);
      }
    });
    if (exceptions.length > 0) throw exceptions[0];
    unwrapOutcome(outcome);
  }

  /** Offers content as name to member, or to all if that is null, in the session with handle. It returns the transfer's id. */
  sendFile(handle: number, member: number | null, name: string, content: Blob): number {
    return unwrapOutcome(this.#exports.sendFile(handle, member, name, content)) as number;
  }

  /** Accepts transfer in the session with handle, and appends its data to chunks as that arrives. */
  acceptFile(handle: number, transfer: number, chunks: BlobPart[]): void {
    unwrapOutcome(this.#exports.acceptFile(handle, transfer, chunks));
  }

  /** Resolves once peers have acknowledged every close, or rejects after timeoutMs. */
  async finishCloses(timeoutMs: number): Promise<void> {
    const outcome = await new Promise<Outcome>((resolve) => {
      this.#exports.finish(timeoutMs, resolve);
    });
    unwrapOutcome(outcome);
  }

  #queuePoll(): void {
    if (this.#isPollQueued) return;
    this.#isPollQueued = true;
    queueMicrotask(() => {
      this.#isPollQueued = false;
      if (!this.#go.exited) this.#pollRoots();
    });
  }

  #pollRoots(): void {
    const { readEvent } = this.#instance;
    let hasRead = false;
    for (const [handle, sink] of this.roots) {
      for (let header = readEvent(handle); header !== 0; header = readEvent(handle)) {
        hasRead = true;
        sink.handleEvent(this.#copyEvent(header >>> 0));
      }
    }
    // Reading can wake goroutines, which run only when the program resumes.
    if (hasRead) this.#go._resume();
  }

  /** Returns the event that was read last, whose header is at headerAddress. */
  #copyEvent(headerAddress: number): FacadeEvent {
    const { buffer } = this.#instance.mem;
    const header = new Uint32Array(buffer, headerAddress, eventHeaderLength) as unknown as EventHeader;
    const [isMessage, source, address, length, channel, member, flags] = header;
    if (!isMessage) return decodeValue(this.#exports.getEvent()) as FacadeEvent;
    const data = new Uint8Array(buffer, address, length).slice();
    return { type: "message", source, data, channel, member, toHost: (flags & flagToHost) !== 0, fromHost: (flags & flagFromHost) !== 0 };
  }

  #handleExit(): void {
    const error = new PunchError("other", "the WebAssembly program has exited, and the console shows why; reload the page");
    for (const sink of this.roots.values()) sink.handleExit(error);
  }
}
