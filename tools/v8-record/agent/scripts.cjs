// Sends the recorder each script that is compiled through `node:vm` with a source map inside it, as
// Jest and Vitest do. The inspector can give any other script at the end, but these may be gone by then.
"use strict";
const vm = require("node:vm");
/** @type {typeof import("../../../common/record/process/hooks.cjs")} */
const { before } = require(`${__dirname}/hooks.cjs`);
const { tell } = require("./shared.cjs");

/** The length of each script that was sent, by its name. @type {Map<string, number>} */
const sent = new Map();

/** @param {unknown} text @param {any} options @returns {void} */
function save(text, options) {
  const url = typeof options === "string" ? options : (options?.filename ?? options?.identifier);
  if (typeof text !== "string" || typeof url !== "string" || sent.get(url) === text.length) return;
  if (!text.includes("sourceMappingURL=data:")) return;
  sent.set(url, text.length);
  const [line, column] = [options.lineOffset, options.columnOffset].map((offset) => (Number.isInteger(offset) ? offset : 0));
  tell("Agent.script", { url, text: Buffer.from(text).toString(), startLine: line, startColumn: column });
}

/** @returns {void} */
function saveTransformedScripts() {
  before(vm, "runInThisContext", (_, [text, options]) => save(text, options));
  for (const name of ["compileFunction", "runInContext", "runInNewContext"]) {
    before(vm, name, (_, [text, , options]) => save(text, options));
  }
  /** @type {ProxyHandler<any>} */
  const handler = { construct: (target, args, kind) => (save(args[0], args[1]), Reflect.construct(target, args, kind)) };
  for (const name of ["Script", "SourceTextModule"]) {
    if (name in vm) Reflect.set(vm, name, new Proxy(Reflect.get(vm, name), handler));
  }
}

module.exports = { saveTransformedScripts };
