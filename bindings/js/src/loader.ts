import { PunchError } from "./errors.js";
import { Program } from "./program.js";

/** Options of {@link load}. */
export interface LoadOptions {
  /** The URL or the content of punchthrough.wasm. The default is the file beside this module. */
  wasm?: string | URL | BufferSource;
}

let loading: Promise<Program> | undefined;

/**
 * Downloads and starts the WebAssembly program, once. Every other function does that when it needs to, so call this only
 * to start the download early, or to give options. After a failure, the next call tries again.
 */
export async function load(options?: LoadOptions): Promise<void> {
  await loadProgram(options);
}

/** @internal */
export function loadProgram({ wasm }: LoadOptions = {}): Promise<Program> {
  // Bundlers recognize this form of URL, and copy the file.
  loading ??= compileModule(wasm ?? new URL("./punchthrough.wasm", import.meta.url))
    .then((module) => Program.start(module))
    .catch((cause: unknown) => {
      loading = undefined;
      throw new PunchError("system", `load punchthrough.wasm: ${String(cause)}`, { cause });
    });
  return loading;
}

async function compileModule(wasm: string | URL | BufferSource): Promise<WebAssembly.Module> {
  if (typeof wasm !== "string" && !(wasm instanceof URL)) return WebAssembly.compile(wasm);
  const response = await fetch(wasm);
  if (!response.ok) throw new Error(`${response.url} has the status ${response.status}; expected 200`);
  // Streaming needs this type, which some static hosts do not send. Only the original response can use the browser's code cache.
  const type = "application/wasm";
  const hasType = response.headers.get("Content-Type") === type;
  return WebAssembly.compileStreaming(hasType ? response : new Response(response.body, { headers: { "Content-Type": type } }));
}
