// Loaded before the program. Starts V8's profiler, and writes what it has when the program exits
// or the recorder asks. The plan and the results are files in this script's folder.
"use strict";
const fs = require("node:fs");
const inspector = require("node:inspector");
const path = require("node:path");
const threads = require("node:worker_threads");

/** @typedef {{ interval: number | null, sampleBytes: number | null, snapshot: boolean }} Plan */

const STOP = "profpipe.stop";
const POLL_MS = 20;
/** @type {NodeJS.Signals[]} */
const SIGNALS = ["SIGINT", "SIGTERM"];

/** @param {string} name @returns {string} */
const file = (name) => path.join(__dirname, name);

/**
 * A session on its own thread answers before `post` returns.
 * @param {inspector.Session} session @param {string} method @param {object} [parameters]
 * @returns {any}
 */
function ask(session, method, parameters) {
  /** @type {[Error | null, object | undefined]} */
  let reply = [null, undefined];
  session.post(method, parameters, (error, result) => (reply = [error, result]));
  if (reply[0]) throw reply[0];
  return reply[1];
}

/** @param {Plan} plan @returns {() => void} What ends the recording. Only its first call counts. */
function begin(plan) {
  const session = new inspector.Session();
  session.connect();
  if (plan.sampleBytes) {
    ask(session, "HeapProfiler.startSampling", {
      samplingInterval: plan.sampleBytes,
      includeObjectsCollectedByMajorGC: true,
      includeObjectsCollectedByMinorGC: true,
    });
  } else {
    ask(session, "Profiler.enable");
    ask(session, "Profiler.setSamplingInterval", { interval: plan.interval });
    ask(session, "Profiler.start");
  }
  let ended = false;
  return () => {
    if (ended) return;
    ended = true;
    fs.writeFileSync(file("ending"), "");
    let reply = ask(session, plan.sampleBytes ? "HeapProfiler.stopSampling" : "Profiler.stop");
    fs.writeFileSync(file("profile"), JSON.stringify(reply.profile));
    reply = null;
    session.disconnect();
    if (plan.snapshot) require("node:v8").writeHeapSnapshot(file("snapshot"));
    fs.writeFileSync(file("done"), "");
  };
}

/** @returns {void} */
function record() {
  // Processes that the program forks are not to overwrite its profile.
  process.execArgv.splice(process.execArgv.indexOf(__filename) - 1, 2);
  new threads.Worker(__filename, { execArgv: [], workerData: STOP, trackUnmanagedFds: false }).unref();
  /**
   * It steps aside while the program's own listeners run, since some act only when they are alone.
   * @param {NodeJS.Signals} signal @returns {void}
   */
  function die(signal) {
    process.off(signal, die);
    if (process.listenerCount(signal) === 0) process.kill(process.pid, signal);
    else process.nextTick(() => process.prependListener(signal, die));
  }
  const kill = process.kill;
  process.kill = (pid, signal = "SIGTERM") => {
    const isFatal = SIGNALS.some((name) => name === signal && process.listenerCount(name) === 0);
    if (pid === process.pid && isFatal) end();
    return kill.call(process, pid, signal);
  };
  for (const signal of SIGNALS) process.on(signal, die);
  /** @returns {void} */
  function stop() {
    if (process.listenerCount("SIGINT") > 1) fs.writeFileSync(file("handles-interrupts"), "");
    end();
    for (const signal of SIGNALS) process.off(signal, die);
  }
  Object.defineProperty(globalThis, Symbol.for(STOP), { value: stop });
  process.on("profpipe:failure", (/** @type {string} */ why) => fs.writeFileSync(file("failure"), why));
  const end = begin(JSON.parse(fs.readFileSync(file("plan"), "utf8")));
  process.on("exit", end);
}

/** A busy program runs no signal handler, but another thread's inspector interrupts it. @returns {void} */
function watch() {
  const timer = setInterval(() => {
    if (!fs.existsSync(file("stop"))) return;
    clearInterval(timer);
    const session = new inspector.Session();
    session.connectToMainThread();
    const alive = setInterval(() => {}, 1000);
    session.post("Runtime.evaluate", { expression: `globalThis[Symbol.for("${STOP}")]()` }, () => {
      session.disconnect();
      clearInterval(alive);
    });
  }, POLL_MS);
}

if (threads.isMainThread) record();
else if (threads.workerData === STOP) watch();
