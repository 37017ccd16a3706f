// What the threads of a process share with its watcher: a few cells of memory, and a channel.
"use strict";
const { readlinkSync } = require("node:fs");
const { BroadcastChannel, getEnvironmentData, setEnvironmentData, threadId } = require("node:worker_threads");

const CHANNEL = "profpipe.v8-record";
/** The signals on which the profile is taken before the process dies. */
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];
// The cells: whether the watcher takes questions, and two for each signal.
const [IS_WATCHING, HANDLED, DELIVERED] = [0, 1, 1 + SIGNALS.length];
// The states of an answer.
const [AWAITED, DONE, NOT_DONE] = [0, 1, 2];
const RECHECK_MS = 200;

// A program may replace these with fakes.
const { add, load, notify, store, sub, wait } = Atomics;
const [Cells, Memory] = [Int32Array, SharedArrayBuffer];

/** @param {number} count @returns {Int32Array} */
const newCells = (count) => new Cells(new Memory(count * Cells.BYTES_PER_ELEMENT));

/** @type {{ cells: Int32Array, parent: number }} */
const { cells, parent } = /** @type {any} */ (getEnvironmentData(CHANNEL)) ?? { cells: newCells(DELIVERED + SIGNALS.length), parent: 0 };
setEnvironmentData(CHANNEL, { cells, parent: threadId });

/** @typedef {{ method: string, params: any, answer?: Int32Array }} Notice */
/** @typedef {Notice & { answer: Int32Array }} Question */

/** @param {string} method @param {object} params @returns {Question} */
const question = (method, params) => ({ method, params, answer: newCells(1) });

/** @param {Notice} notice @returns {void} */
function post(notice) {
  const channel = new BroadcastChannel(CHANNEL);
  channel.postMessage(notice);
  channel.close();
}

/** @returns {boolean} */
const isWatching = () => load(cells, IS_WATCHING) === 1;

/** @param {boolean} value @returns {void} */
const setWatching = (value) => void store(cells, IS_WATCHING, Number(value));

/**
 * The inspector still serves a thread that waits here.
 * @param {Question} question @param {number} patience How long the watcher may be absent.
 * @returns {boolean} Whether what was asked for is done.
 */
function awaitAnswer({ answer }, patience) {
  for (let absent = 0; absent <= patience && wait(answer, 0, AWAITED, RECHECK_MS) === "timed-out"; ) {
    if (!isWatching()) absent += RECHECK_MS;
  }
  return load(answer, 0) === DONE;
}

/** @param {Question} asked @returns {boolean} */
const pose = (asked) => isWatching() && (post(asked), awaitAnswer(asked, 0));

/** @param {string} method @param {object} params @returns {boolean} */
const ask = (method, params) => pose(question(method, params));

/** @param {string} method @param {object} params @returns {void} */
const tell = (method, params) => post({ method, params });

/** @param {Int32Array} answer @param {boolean} isDone @returns {void} */
function give(answer, isDone) {
  store(answer, 0, isDone ? DONE : NOT_DONE);
  notify(answer, 0);
}

/** @returns {number | undefined} The system's id of this thread, where the system tells it. */
function systemThreadId() {
  try {
    return Number(readlinkSync("/proc/thread-self").split("/").pop());
  } catch {
    return undefined;
  }
}

/** @param {string} name @param {boolean} isHandled @returns {void} */
const setSignalHandled = (name, isHandled) => void store(cells, HANDLED + SIGNALS.indexOf(name), Number(isHandled));

/** Notes that the program's listeners got the signal. @param {string} name @returns {void} */
const countSignal = (name) => void add(cells, DELIVERED + SIGNALS.indexOf(name), 1);

/** @param {string} name @returns {boolean} */
const isSignalHandled = (name) => load(cells, HANDLED + SIGNALS.indexOf(name)) === 1;

/**
 * Whether a signal that the watcher got is the program's to handle. The count covers a listener that
 * has run and removed itself before the watcher looks.
 * @param {string} name @returns {boolean}
 */
function claimSignal(name) {
  const delivered = DELIVERED + SIGNALS.indexOf(name);
  if (!isSignalHandled(name) && load(cells, delivered) <= 0) return false;
  sub(cells, delivered, 1);
  return true;
}

module.exports = {
  CHANNEL, SIGNALS, parent,
  ask, awaitAnswer, give, pose, question, tell, setWatching, systemThreadId,
  setSignalHandled, isSignalHandled, countSignal, claimSignal,
};
