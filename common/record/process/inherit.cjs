// Keeps our `--require` in the NODE_OPTIONS of the children and workers that get an environment of
// their own.
"use strict";
const { basename } = require("node:path");
const workerThreads = require("node:worker_threads");
/** @type {typeof import("./hooks.cjs")} */
const { before } = require(`${__dirname}/hooks.cjs`);

const PREFIX = "NODE_OPTIONS=";

/** @param {string} option @param {unknown} options @returns {string} */
function withOption(option, options) {
  const text = String(options ?? "");
  return text.includes(option) ? text : `${option} ${text}`.trimEnd();
}

/** @param {string} option @param {NodeJS.ProcessEnv} env @returns {NodeJS.ProcessEnv} */
function copyWithOption(option, env) {
  /** @type {NodeJS.ProcessEnv} */
  const copy = {};
  // Node passes on inherited properties too.
  for (const key in env) copy[key] = env[key];
  copy.NODE_OPTIONS = withOption(option, env.NODE_OPTIONS);
  return copy;
}

/** @param {unknown} file @returns {boolean} */
const isNode = (file) => file === process.execPath || basename(String(file)) === "node";

/** @param {unknown} value @returns {value is Record<string, any>} */
const isOptions = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * An environment with no NODE_OPTIONS at all is left as it is, unless it is for Node.
 * @param {string} option @returns {void}
 */
function enforce(option) {
  const childProcess = require("node:child_process");
  before(childProcess.ChildProcess.prototype, "spawn", (_, [options]) => {
    /** @type {string[] | undefined} */
    const pairs = options?.envPairs;
    if (!Array.isArray(pairs)) return;
    const at = pairs.findIndex((pair) => pair.startsWith(PREFIX));
    if (at >= 0) pairs[at] = PREFIX + withOption(option, pairs[at].slice(PREFIX.length));
    else if (isNode(options.file)) pairs.push(PREFIX + option);
  });
  for (const name of ["spawnSync", "execFileSync", "execSync"]) {
    before(childProcess, name, (_, args) => {
      const at = args.findIndex(isOptions);
      const env = args[at]?.env;
      if (!isOptions(env) || (env.NODE_OPTIONS === undefined && !isNode(args[0]))) return;
      args[at] = { ...args[at], env: copyWithOption(option, env) };
    });
  }
  const Worker = new Proxy(workerThreads.Worker, {
    construct(target, args, newTarget) {
      const options = args[1];
      // Without either of these, a worker has the options of its parent.
      const env = options?.env ?? (options?.execArgv && process.env);
      if (isOptions(env)) args[1] = { ...options, env: copyWithOption(option, env) };
      return Reflect.construct(target, args, newTarget);
    },
  });
  Reflect.set(workerThreads, "Worker", Worker);
}

/** Leaves this process's children unrecorded. @param {string} option @returns {void} */
function stop(option) {
  const rest = (process.env.NODE_OPTIONS ?? "").replace(option, "").trim();
  if (rest) process.env.NODE_OPTIONS = rest;
  else delete process.env.NODE_OPTIONS;
}

module.exports = { enforce, stop };
