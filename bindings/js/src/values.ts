// Conversion between this package's values and those of the Go program, whose names are in snake case.

import { PunchError, type ErrorCode } from "./errors.js";

/** A payload to send. It is copied before the call returns. */
export type Bytes = ArrayBuffer | ArrayBufferView;

/** An error as the Go program encodes it. */
export interface EncodedError {
  name: ErrorCode;
  message: string;
}

/** Bounds the nesting of parameters, and so rejects a cycle. The deepest valid value is a team's name. */
const maxDepth = 4;

function getTypeName(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** Returns the error for the parameter with name, which has value in place of expected. */
export function createTypeError(name: string, value: unknown, expected: string): PunchError {
  const actual = typeof value === "number" ? value : `of type ${getTypeName(value)}`;
  return new PunchError("invalid", `${name} is ${actual}; expected ${expected}`);
}

/** Returns a view of data. */
export function viewBytes(data: Bytes): Uint8Array {
  if (data instanceof Uint8Array) return data;
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (getTypeName(data) === "ArrayBuffer") return new Uint8Array(data);
  throw createTypeError("data", data, "a Uint8Array, another typed array or an ArrayBuffer (encode text with TextEncoder)");
}

/** Returns value, or throws unless it is an integer from 0 to 2^32-1. */
export function checkUint32(name: string, value: number): number {
  if (typeof value !== "number" || value >>> 0 !== value) throw createTypeError(name, value, "an integer from 0 to 4294967295");
  return value;
}

/** Reports whether the field with name holds the game's own keys, which are not renamed. */
function hasGameKeys(name: string): boolean {
  return /properties$/i.test(name);
}

/** Returns a copy of params with names in snake case. It throws for a type that the Go program cannot read. */
export function encodeParams(params: object): unknown {
  return encodeValue("options", params, maxDepth);
}

function encodeValue(name: string, value: unknown, depth: number): unknown {
  if (value === undefined || value === null) return null;
  if (["string", "number", "boolean"].includes(typeof value) || value instanceof Uint8Array) return value;
  if (depth > 0 && Array.isArray(value)) return Array.from(value, (item) => encodeValue(name, item, depth - 1));
  if (depth === 0 || getTypeName(value) !== "Object") {
    throw createTypeError(name, value, `a string, number, boolean, array or plain object, nested at most ${maxDepth} deep`);
  }
  const fields = Object.entries(value).filter(([, field]) => field !== undefined);
  const encodeKey = (key: string) => (hasGameKeys(name) ? key : key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
  return Object.fromEntries(fields.map(([key, field]) => [encodeKey(key), encodeValue(key, field, depth - 1)]));
}

/** Returns a result or an event with names in camel case, microseconds as milliseconds, and errors as PunchError. */
export function decodeValue(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(decodeValue);
  if (getTypeName(value) !== "Object") return value;
  return Object.fromEntries(Object.entries(value as object).map(([key, field]) => decodeField(key, field)));
}

function decodeField(key: string, value: unknown): [string, unknown] {
  if (key === "error") return [key, decodeError(value as EncodedError)];
  if (key.endsWith("_us")) return decodeField(key.replace(/_us$/, "_ms"), (value as number) / 1000);
  const name = key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  return [name, hasGameKeys(key) ? value : decodeValue(value)];
}

export function decodeError({ name, message }: EncodedError): PunchError {
  return new PunchError(name, message);
}
