import { loadProgram } from "./loader.js";

/** Returns a new secret for {@link Config.identity}, for a game that saves it itself. */
export async function createIdentity(): Promise<string> {
  return (await loadProgram()).callMethod("identity_create") as string;
}

/** The storage keys of the open endpoints and clients. */
const openKeys = new Set<string>();
/** The identities that this page has used, by storage key. */
const identities = new Map<string, string>();

/** Returns the result of access, or undefined where storage is absent, forbidden or full, as in a sandboxed iframe. */
function accessStorage<T>(access: (storage: Storage) => T): T | undefined {
  try {
    return access(sessionStorage);
  } catch {
    return undefined;
  }
}

/**
 * Returns the identity that an earlier page of this tab saved under key. A duplicated tab starts with a copy of the
 * storage, and must not replace the original's player, so an identity that is in use counts only after a reload.
 */
function readSavedIdentity(key: string): string | undefined {
  const [navigation] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  const isInUse = accessStorage((storage) => storage.getItem(`${key} in use`)) === "true";
  if (isInUse && navigation?.type !== "reload") return undefined;
  return accessStorage((storage) => storage.getItem(key)) ?? undefined;
}

/** An identity that lasts as long as the tab. No two open endpoints or clients have the same. @internal */
export class TabIdentity {
  readonly secret: string;
  readonly #key: string;

  /** Takes the first free identity of scope. createSecret makes it if the tab has none. */
  constructor(scope: string, createSecret: () => string) {
    const formatKey = (index: number) => `punchthrough identity ${index} ${scope}`;
    let index = 0;
    while (openKeys.has(formatKey(index))) index++;
    this.#key = formatKey(index);
    this.secret = identities.get(this.#key) ?? readSavedIdentity(this.#key) ?? createSecret();
    openKeys.add(this.#key);
    identities.set(this.#key, this.secret);
    this.save(true);
  }

  /** Saves the identity, and whether this page is using it. */
  save(isInUse: boolean): void {
    accessStorage((storage) => {
      storage.setItem(this.#key, this.secret);
      storage.setItem(`${this.#key} in use`, String(isInUse));
    });
  }

  /** Frees the identity for the next endpoint or client. */
  release(): void {
    openKeys.delete(this.#key);
    this.save(false);
  }
}
