// tools/release generates go_runtime.js from the wasm_exec.js of the Go toolchain that builds the program.

/** Go's support code for one instance of a program. */
export interface Go {
  argv: string[];
  readonly exited: boolean;
  readonly importObject: WebAssembly.Imports;
  /** Runs the program until it first waits, and settles when it exits. */
  run(instance: WebAssembly.Instance): Promise<void>;
  /** Runs the program for a timer or a callback, until every goroutine waits. */
  _resume(): void;
}

/** Runs wasm_exec.js with scope in place of the global object, so that it defines its globals there. */
export function defineGo(scope: object): new () => Go;
