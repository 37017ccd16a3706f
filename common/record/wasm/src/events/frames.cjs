// Takes the stack of this thread, without touching the program's own `Error`, which the program may
// have frozen or given a `prepareStackTrace`.
"use strict";
const { runInNewContext } = require("node:vm");

/** @typedef {NodeJS.CallSite & { getEnclosingLineNumber(): number | null, getEnclosingColumnNumber(): number | null }} CallSite */
/** @typedef {{ url: string, index: number, offset: number, name: string }} WasmFrame */
/** @typedef {{ url: string, index?: undefined, name: string, start: number[], line: number }} ScriptFrame */
/** @typedef {WasmFrame | ScriptFrame} Frame */

const CAPTURE = `
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = (_, sites) => sites;
  () => new Error().stack`;
/** As in `at parse (wasm://wasm/0a1b2c3d:wasm-function[7]:0x1f4)` and `at /app/main.js:3:14`. */
const PRINTED_FRAME = /^ +at (?!async )(?:(.*?) \()?(.*?)(?::wasm-function\[(\d+)\]:(0x[0-9a-f]+)|:(\d+):\d+)?\)?$/gm;

/** @type {(() => CallSite[] | string) | undefined} */
let capture;

/** @param {CallSite} site @returns {Frame} */
function fromSite(site) {
  const [url, name] = [site.getFileName() ?? "", site.getFunctionName() ?? ""];
  // For WebAssembly, the "function" is its index, and the column is its offset plus 1.
  if (url.startsWith("wasm://")) return { url, name, index: Number(site.getFunction()), offset: (site.getColumnNumber() ?? 1) - 1 };
  return { url, name, start: [site.getEnclosingLineNumber() ?? 0, site.getEnclosingColumnNumber() ?? 0], line: site.getLineNumber() ?? 0 };
}

/** @param {string[]} match @returns {Frame} */
function fromText([, name = "", url, index, offset, line]) {
  if (index !== undefined) return { url, name, index: Number(index), offset: Number(offset) };
  return { url, name, start: [0, 0], line: Number(line ?? 0) };
}

/** @returns {Frame[]} The program's frames, innermost first. */
function programFrames() {
  capture ??= /** @type {() => CallSite[] | string} */ (runInNewContext(CAPTURE, undefined, { filename: __filename }));
  const stack = capture();
  // V8 gives text while it is formatting another stack, as when a source map's reader is a module.
  const frames = typeof stack === "string" ? Array.from(stack.matchAll(PRINTED_FRAME), fromText) : stack.filter((site) => !site.isAsync()).map(fromSite);
  return frames.filter((frame) => !frame.url.startsWith(__dirname));
}

module.exports = { programFrames };
