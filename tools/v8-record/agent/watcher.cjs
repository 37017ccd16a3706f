// The thread that acts while the program is busy: on checkpoints, on the recorder's request to
// stop, and on fatal signals.
"use strict";
const { existsSync, readFileSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");
const { parentPort } = require("node:worker_threads");
const threads = require("./threads.cjs");

const POLL_MS = 50;

/**
 * A listener on the main thread would keep a busy program alive after a fatal signal. Node offers
 * signals to workers only through an internal module. Without that, a signal ends the process at
 * once, and the last checkpoint is what remains.
 * @returns {void}
 */
function enableSignals() {
  try {
    const internal = require(["internal", "process", "signal"].join("/"));
    process.on("newListener", internal.startListeningIfSignal);
    process.on("removeListener", internal.stopListeningIfSignal);
  } catch {
    // The listeners are then never called.
  }
}

/** @returns {void} */
function releaseSignals() {
  for (const name of threads.SIGNALS) process.off(name, onSignal);
}

/** @param {string} name @returns {void} */
function onSignal(name) {
  if (threads.claimSignal(name)) return;
  threads.setWatcher(threads.DYING);
  threads.awaitEnd(threads.requestEnd(0));
  releaseSignals();
  process.kill(process.pid, name);
}

/** @returns {void} */
function poll() {
  if (existsSync(join(__dirname, "stop"))) {
    if (threads.SIGNALS.some(threads.isSignalHandled)) noteSignalHandler();
    if (threads.requestEnd(0).length === 0) return clearInterval(timer);
  } else if (!threads.recording(0).some(threads.isDue)) {
    return;
  }
  threads.interruptAll();
}

/** The recorder then gives the program time to shut down after Ctrl-C. @returns {void} */
function noteSignalHandler() {
  try {
    const { records } = JSON.parse(readFileSync(join(__dirname, "plan"), "utf8"));
    writeFileSync(join(records, "handles-signals"), "");
  } catch {
    // The recording is over.
  }
}

const timer = setInterval(poll, POLL_MS);
if (threads.beginWatching()) {
  enableSignals();
  for (const name of threads.SIGNALS) process.on(name, onSignal);
  parentPort?.once("message", () => {
    clearInterval(timer);
    // One more turn of the event loop delivers a signal that has come already.
    setImmediate(() =>
      setImmediate(() => {
        releaseSignals();
        threads.setWatcher(threads.DISMISSED);
      }),
    );
  });
} else {
  clearInterval(timer);
}
