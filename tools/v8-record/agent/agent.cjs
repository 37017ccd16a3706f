// What runs in each recorded thread.
//
// A thread samples itself through an inspector session, and appends what it has to a file of its
// own (sampler.cjs): at checkpoints, so that a killed process leaves most of its profile, and when
// it ends. A busy thread runs no timer, so each process has a watcher thread (watcher.cjs) that
// interrupts the others when a checkpoint is due, the recorder asks, or a fatal signal comes.
// Threads tell each other what they want through a table in shared memory (threads.cjs).
//
// For example, the main thread calls `worker.terminate()`. The hook (hooks.cjs) marks the worker
// as wanted in the table, interrupts it, and waits. The worker runs `onInterrupt`, sees the mark,
// writes its last samples and marks itself done. Only then is it terminated.
"use strict";
const { existsSync, readFileSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");
const { Worker, isMainThread, threadId } = require("node:worker_threads");
/** @type {typeof import("../../../common/record/process/hooks.cjs")} */
const hooks = require(`${__dirname}/hooks.cjs`);
/** @type {typeof import("../../../common/record/process/inherit.cjs")} */
const inherit = require(`${__dirname}/inherit.cjs`);
const { Sampler } = require("./sampler.cjs");
const threads = require("./threads.cjs");

/** @type {import("./sampler.cjs").Plan} */
const plan = JSON.parse(readFileSync(join(__dirname, "plan"), "utf8"));
/** Passing these as arguments takes more stack than a checkpoint does. */
const STACK_PROBE = Array.from({ length: 8192 });

/** @returns {Worker} */
function startWatcher() {
  // With `stdout` and `stderr`, Node does not open the program's own, which could change their mode.
  const watcher = new Worker(join(__dirname, "watcher.cjs"), {
    execArgv: ["--expose-internals"],
    env: {},
    stdout: true,
    stderr: true,
    trackUnmanagedFds: false,
  });
  watcher.on("error", () => {}).unref();
  return watcher;
}

/** @returns {void} */
function record() {
  const sampler = new Sampler(plan);
  threads.joinTable();
  const watcher = isMainThread ? startWatcher() : undefined;
  let hasStarted = false;

  /** Ends this thread's recording. @returns {void} */
  function finish() {
    if (!threads.beginLastWrite()) return;
    try {
      sampler.finish();
    } catch {
      // The disk may be full. The recorder sees that the records have no end.
    }
    threads.markDone(threadId);
  }

  /** @returns {void} */
  function onInterrupt() {
    // A profiler that is still starting cannot be stopped. Another interrupt will follow.
    if (!hasStarted) return;
    // This throws if the program has all but filled its stack. Another interrupt will follow.
    Reflect.apply(() => {}, undefined, STACK_PROBE);
    if (isMainThread && !plan.mainThreadOnly) threads.interruptWorkers();
    if (threads.isWanted()) finish();
    else if (threads.isDue(threadId)) threads.setCheckpointIn(sampler.checkpoint());
    if (isMainThread) threads.haltIfDying();
  }

  hooks.beforeExit(() => {
    const others = threads.requestEnd(threadId).filter((id) => id !== threadId);
    if (others.length > 0) threads.interruptAll();
    finish();
    threads.awaitEnd(others);
    if (watcher) threads.dismiss(watcher);
  });
  if (isMainThread) {
    hooks.trackSignals(threads.SIGNALS, threads.setSignalHandled, threads.countSignal);
    process.on("profpipe:failure", (why) => writeFileSync(join(plan.records, "failure"), why));
  }
  if (plan.mainThreadOnly) {
    inherit.stop(plan.option);
  } else {
    inherit.enforce(plan.option);
    hooks.beforeTerminate((worker) => threads.awaitEnd(threads.requestEnd(worker.threadId)));
  }
  hooks.onWorker((worker) => {
    if (worker === watcher) return false;
    const id = worker.threadId;
    if (!plan.mainThreadOnly) worker.once("online", () => sampler.noteWorker(id));
    worker.prependOnceListener("exit", () => threads.recording(id).forEach(threads.markDone));
    return true;
  });
  threads.register(onInterrupt);
  threads.setCheckpointIn(sampler.start());
  hasStarted = true;
}

if ((isMainThread || !plan.mainThreadOnly) && !existsSync(join(__dirname, "stop"))) record();
