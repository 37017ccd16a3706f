// What runs in each recorded thread.
//
// No thread samples itself, and none is interrupted to run our code: V8 forgets a request to
// terminate that comes while such code runs. Instead, each process has a watcher thread
// (watcher.cjs), which connects the process's inspector to the recorder. The recorder drives V8's
// profilers through it. A thread only says when it starts and ends, and waits for the recorder then.
//
// For example, the main thread calls `worker.terminate()`. The hook (hooks.cjs) tells the watcher,
// and waits. The recorder stops that worker's profiler, takes its samples, and answers. Only then is
// the worker terminated.
"use strict";
const { readFileSync } = require("node:fs");
const inspector = require("node:inspector");
const { basename, join } = require("node:path");
const { Worker, isMainThread, threadId } = require("node:worker_threads");
/** @type {typeof import("../../../common/record/process/hooks.cjs")} */
const hooks = require(`${__dirname}/hooks.cjs`);
/** @type {typeof import("../../../common/record/process/inherit.cjs")} */
const inherit = require(`${__dirname}/inherit.cjs`);
const { saveTransformedScripts } = require("./scripts.cjs");
const shared = require("./shared.cjs");

/** @type {{ option: string, mainThreadOnly: boolean, commandLines: boolean, samplesCpu: boolean }} */
const plan = JSON.parse(readFileSync(join(__dirname, "plan"), "utf8"));
const flags = `${process.execArgv} ${process.env.NODE_OPTIONS}`.replaceAll("_", "-");
const measuresCoverage = Boolean(process.env.NODE_V8_COVERAGE) || flags.includes("--experimental-test-coverage");
const spansFile = join(__dirname, `spans-${process.pid}-${threadId}-${process.hrtime.bigint()}`);
/** The watcher is given up if it has not started after this long. */
const START_PATIENCE_MS = 10000;

/** @returns {object} What inspector/agent.rs knows as a `Notice`. */
function announcement() {
  const script = process.argv[1];
  const words = [process.argv0, ...process.execArgv, ...process.argv.slice(1)];
  return {
    thread: threadId,
    parent: shared.parent,
    tid: shared.systemThreadId(),
    name: typeof script === "string" ? basename(script) : "",
    executable: process.execPath,
    command: plan.commandLines && isMainThread ? words.join(" ") : "",
    hasHeapProfiler: /--heap-prof(?![\w-])/.test(flags),
    external: plan.samplesCpu ? undefined : require("node:v8").getHeapStatistics().external_memory,
    spans: spansFile,
  };
}

/** @param {import("./shared.cjs").Question} first @returns {Worker} */
function startWatcher(first) {
  // With `stdout` and `stderr`, Node does not open the program's own, which could change their mode.
  const watcher = new Worker(join(__dirname, "watcher.cjs"), {
    workerData: { first, measuresCoverage },
    execArgv: ["--expose-internals"],
    env: {},
    stdout: true,
    stderr: true,
    trackUnmanagedFds: false,
  });
  watcher.on("error", () => {}).unref();
  return watcher;
}

/**
 * Starts a second profile that never ends. The recorder can then stop and restart its own, to save
 * what it has, while V8 keeps what it knows of the compiled code. Node's own profilers would print
 * the news of a second profile.
 * @returns {void}
 */
function keepProfilerAlive() {
  if (!plan.samplesCpu || measuresCoverage || flags.includes("--cpu-prof")) return;
  /** @type {any} */ (inspector).console.profile("v8-record");
  shared.tell("Agent.keepsProfiler", { thread: threadId });
}

/**
 * Closes the watcher's session, which Node would otherwise complain of at its exit. V8 then drops all
 * counts of coverage. So those are written first, and counting starts anew for Node's own last file.
 * @returns {void}
 */
function dismissWatcher() {
  const savesCoverage = measuresCoverage && plan.samplesCpu;
  if (savesCoverage) require("node:v8").takeCoverage();
  shared.ask("Watcher.leave", {});
  if (!savesCoverage) return;
  const session = new inspector.Session();
  session.connect();
  session.post("Profiler.enable");
  session.post("Profiler.startPreciseCoverage", { callCount: true, detailed: true });
  Reflect.set(module, "session", session);
}

/** @returns {void} */
function followSignals() {
  hooks.trackSignals(shared.SIGNALS, shared.setSignalHandled, shared.countSignal);
  // Node takes any signal that it sends to itself for its end, and would complain of the watcher's session.
  hooks.wrap(process, "kill", (kill, self, args) => {
    const signal = hooks.unheardSignal(args) ?? "";
    const isSent = hooks.HARMLESS.includes(signal) && shared.ask("Watcher.signal", { pid: Number(args[0]), signal });
    return isSent || Reflect.apply(kill, self, args);
  });
}

/** @returns {void} */
function record() {
  // This throws where Node has no inspector, as in the parent process of `node --test`.
  const probe = new inspector.Session();
  probe.connect();
  probe.disconnect();

  const first = shared.question("Agent.threadStarted", announcement());
  const watcher = isMainThread ? startWatcher(first) : undefined;
  const flushSpans = plan.samplesCpu ? require("./spans.cjs").logSpans(spansFile) : () => {};
  let hasEnded = false;
  hooks.beforeExit(() => {
    if (hasEnded) return;
    hasEnded = true;
    flushSpans();
    shared.ask("Agent.threadEnding", { thread: threadId, isWaiting: true });
    if (watcher) dismissWatcher();
  });
  if (watcher) {
    followSignals();
    hooks.onWorker((worker) => worker !== watcher);
    process.on("profpipe:snapshot", () => require("node:v8").writeHeapSnapshot(join(__dirname, "records", "snapshot")));
    process.on("profpipe:failure", (why) => shared.tell("Agent.failure", { why }));
  }
  if (plan.mainThreadOnly) {
    inherit.stop(plan.option);
  } else {
    inherit.enforce(plan.option);
    hooks.beforeTerminate(({ threadId: thread }) => thread > 0 && shared.ask("Agent.threadEnding", { thread }));
  }
  saveTransformedScripts();
  if (watcher ? shared.awaitAnswer(first, START_PATIENCE_MS) : shared.pose(first)) keepProfilerAlive();
}

if (isMainThread || !plan.mainThreadOnly) record();
