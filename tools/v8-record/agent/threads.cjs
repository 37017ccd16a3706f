// The table that the threads of a process share, and how one thread interrupts another.
"use strict";
const { Session } = require("node:inspector");
const { getEnvironmentData, setEnvironmentData, isMainThread, threadId } = require("node:worker_threads");

const KEY = "profpipe.v8-record";
/** @param {number} round @returns {object} */
const interrupt = (round) => ({
  expression: `globalThis[Symbol.for("${KEY}")]?.(${round})\n//# sourceURL=v8-record:interrupt`,
  silent: true,
});
/** The signals on which the profile is written before the process dies. */
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];
/** A thread in a system call cannot be interrupted. It is given up after this long. */
const BLOCKED_MS = 1000;
const RETRY_MS = 50;
/** A thread's row is its id modulo this. */
const ROWS = 1 << 14;

// The states of a thread.
const [DONE, RECORDING, WANTED, WRITING] = [0, 1, 2, 3];
// The states of the watcher.
const [STARTING, WATCHING, DYING, DISMISSED] = [0, 1, 2, 3];
// The cells of the table: three for the process, two for each signal, and four for each thread.
const [WATCHER, LAST_ID, LAST_ROUND, HANDLED] = [0, 1, 2, 3];
const DELIVERED = HANDLED + SIGNALS.length;
const STATE = DELIVERED + SIGNALS.length;
const [PARENT, ANSWERED, DUE] = [STATE + ROWS, STATE + 2 * ROWS, STATE + 3 * ROWS];

/** @type {{ table: Int32Array, parent: number }} */
const { table, parent } = /** @type {any} */ (getEnvironmentData(KEY)) ?? {
  table: new Int32Array(new SharedArrayBuffer((DUE + ROWS) * Int32Array.BYTES_PER_ELEMENT)),
  parent: 0,
};

// A program may replace the clocks with fake ones.
const clock = process.hrtime.bigint;
/** Milliseconds, which wrap around. Only a difference means anything. @returns {number} */
const now = () => Number(clock() / 1000000n) | 0;
/** @param {number} column @param {number} id @returns {number} */
const cell = (column, id) => column + (id % ROWS);
/** @param {number} id @returns {number} */
const stateOf = (id) => Atomics.load(table, cell(STATE, id));

/** Passes the table on to the workers that this thread will start. @returns {void} */
function joinTable() {
  setEnvironmentData(KEY, { table, parent: threadId });
  Atomics.store(table, cell(PARENT, threadId), parent);
  for (let last = 0; last < threadId; ) last = Atomics.compareExchange(table, LAST_ID, last, threadId);
}

/** @param {() => void} onInterrupt @returns {void} */
function register(onInterrupt) {
  Object.defineProperty(globalThis, Symbol.for(KEY), {
    value: (/** @type {number} */ round) => {
      // From here on, a thread that ends its recording is waited for until it has left our code.
      if (isWanted()) Atomics.store(table, cell(ANSWERED, threadId), -1);
      onInterrupt();
      if (Atomics.load(table, cell(ANSWERED, threadId)) !== 0) Atomics.store(table, cell(ANSWERED, threadId), round);
    },
  });
  Atomics.store(table, cell(STATE, threadId), RECORDING);
}

/** The threads that still record, among `root` and all under it. @param {number} root @returns {number[]} */
function recording(root) {
  const found = [];
  for (let id = Math.max(root, 0), last = Atomics.load(table, LAST_ID); id <= last; id++) {
    if (stateOf(id) === DONE) continue;
    let ancestor = id;
    for (let next; ancestor > root && (next = Atomics.load(table, cell(PARENT, ancestor))) < ancestor; ) ancestor = next;
    if (ancestor === root) found.push(id);
  }
  return found;
}

/** Only the main thread can reach the workers' inspectors. @returns {void} */
function interruptWorkers() {
  if (!recording(0).some((id) => id !== 0 && (stateOf(id) === WANTED || isDue(id)))) return;
  const session = new Session();
  /** @type {string[]} */
  const sessionIds = [];
  session.connect();
  session.on("NodeWorker.attachedToWorker", ({ params }) => sessionIds.push(params.sessionId));
  session.post("NodeWorker.enable", { waitForDebuggerOnStart: false });
  const message = JSON.stringify({ id: 1, method: "Runtime.evaluate", params: interrupt(Atomics.add(table, LAST_ROUND, 1) + 1) });
  for (const sessionId of sessionIds) session.post("NodeWorker.sendMessageToWorker", { sessionId, message });
  session.disconnect();
}

/** Makes the other threads look at the table, however busy they are. @returns {void} */
function interruptAll() {
  if (isMainThread) return interruptWorkers();
  // Node would wait for this session when it exits, so it is closed at once.
  const session = new Session();
  session.connectToMainThread();
  session.post("Runtime.evaluate", interrupt(0));
  session.disconnect();
}

/** Marks `root` and the threads under it as wanted. @param {number} root @returns {number[]} Their ids. */
function requestEnd(root) {
  const ids = recording(root);
  for (const id of ids) Atomics.compareExchange(table, cell(STATE, id), RECORDING, WANTED);
  return ids;
}

/** Interrupts the threads until they have written their last samples. @param {number[]} ids @returns {void} */
function awaitEnd(ids) {
  const asked = now();
  for (const id of ids) {
    for (let state; (state = stateOf(id)) !== DONE; ) {
      // The main thread may be writing a heap snapshot, and cannot die without the process.
      const patience = state === WANTED ? BLOCKED_MS : id === 0 ? Infinity : 10 * BLOCKED_MS;
      if (((now() - asked) | 0) > patience) break;
      if (state === WANTED) interruptAll();
      Atomics.wait(table, cell(STATE, id), state, RETRY_MS);
    }
  }
  // V8 forgets a request to terminate a worker if that comes while an interrupt of ours is answered.
  const ended = now();
  for (const id of ids.filter((id) => id !== 0 && id !== threadId)) {
    for (let round; ![0, Atomics.load(table, LAST_ROUND)].includes((round = Atomics.load(table, cell(ANSWERED, id)))); ) {
      if (((now() - ended) | 0) > BLOCKED_MS) return;
      Atomics.wait(table, cell(ANSWERED, id), round, 1);
    }
  }
}

/** For a thread that is gone. @param {number} id @returns {void} */
function markDone(id) {
  Atomics.store(table, cell(STATE, id), DONE);
  Atomics.notify(table, cell(STATE, id));
}

/** @returns {boolean} False if this thread has written its last samples, or is at it. */
function beginLastWrite() {
  if (![RECORDING, WANTED].includes(stateOf(threadId))) return false;
  Atomics.store(table, cell(STATE, threadId), WRITING);
  return true;
}

/** @returns {boolean} */
const isWanted = () => stateOf(threadId) === WANTED;

/** @param {number} id @returns {boolean} Whether it is time for the thread's checkpoint. */
const isDue = (id) => stateOf(id) === RECORDING && ((now() - Atomics.load(table, cell(DUE, id))) | 0) >= 0;

/** @param {number} milliseconds @returns {void} */
const setCheckpointIn = (milliseconds) => void Atomics.store(table, cell(DUE, threadId), now() + milliseconds);

/** @param {number} state @returns {void} */
function setWatcher(state) {
  Atomics.store(table, WATCHER, state);
  Atomics.notify(table, WATCHER);
}

/** @returns {boolean} False if the watcher was dismissed before it started. */
const beginWatching = () => Atomics.compareExchange(table, WATCHER, STARTING, WATCHING) === STARTING;

/** After a fatal signal the program must do nothing more. @returns {void} */
function haltIfDying() {
  if (stateOf(threadId) === DONE) Atomics.wait(table, WATCHER, DYING, 20 * BLOCKED_MS);
}

/**
 * Gives the signals back to the system. One that has come already still ends the process.
 * @param {import("node:worker_threads").Worker} watcher @returns {void}
 */
function dismiss(watcher) {
  if (Atomics.compareExchange(table, WATCHER, STARTING, DISMISSED) === WATCHING) {
    watcher.postMessage(null);
    Atomics.wait(table, WATCHER, WATCHING, BLOCKED_MS);
  }
  haltIfDying();
}

/** @param {string} name @param {boolean} isHandled @returns {void} */
const setSignalHandled = (name, isHandled) => void Atomics.store(table, HANDLED + SIGNALS.indexOf(name), +isHandled);

/** Notes that the program's listeners got the signal. @param {string} name @returns {void} */
const countSignal = (name) => void Atomics.add(table, DELIVERED + SIGNALS.indexOf(name), 1);

/** @param {string} name @returns {boolean} */
const isSignalHandled = (name) => Atomics.load(table, HANDLED + SIGNALS.indexOf(name)) === 1;

/**
 * Whether a signal that the watcher got is the program's to handle. The count covers a listener that
 * has run and removed itself before the watcher looks.
 * @param {string} name @returns {boolean}
 */
function claimSignal(name) {
  const delivered = DELIVERED + SIGNALS.indexOf(name);
  if (!isSignalHandled(name) && Atomics.load(table, delivered) <= 0) return false;
  Atomics.sub(table, delivered, 1);
  return true;
}

module.exports = {
  DISMISSED, DYING, SIGNALS,
  joinTable, register, recording, interruptAll, interruptWorkers,
  requestEnd, awaitEnd, isWanted, beginLastWrite, markDone, isDue, setCheckpointIn,
  beginWatching, setWatcher, haltIfDying, dismiss,
  setSignalHandled, isSignalHandled, countSignal, claimSignal,
};
