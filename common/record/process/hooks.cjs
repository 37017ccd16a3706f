// Hooks on the ways in which a thread can end. They wrap functions and add no listener for `exit`
// or a signal, since a program may remove listeners, or act on how many there are.
"use strict";
const { writeFileSync } = require("node:fs");
const { signals } = require("node:os").constants;
const { Worker, isMainThread } = require("node:worker_threads");

/** The signals that Node survives without a listener. */
const HARMLESS = ["SIGCHLD", "SIGCONT", "SIGPIPE", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG", "SIGUSR1", "SIGWINCH", "SIGXFSZ"];

/**
 * Replaces a method. A proxy keeps its name, its length and its properties.
 * @param {any} object @param {string} name
 * @param {(original: Function, self: any, args: any[]) => any} apply @returns {void}
 */
function wrap(object, name, apply) {
  const value = new Proxy(object[name], { apply });
  Object.defineProperty(object, name, { value, writable: true, configurable: true });
}

/** @param {any} object @param {string} name @param {(self: any, args: any[]) => void} action @returns {void} */
function before(object, name, action) {
  wrap(object, name, (original, self, args) => {
    action(self, args);
    return Reflect.apply(original, self, args);
  });
}

/** @param {any} object @param {string} name @param {(result: any) => void} action @returns {void} */
function after(object, name, action) {
  wrap(object, name, (original, self, args) => {
    const result = Reflect.apply(original, self, args);
    action(result);
    return result;
  });
}

/** Calls `action` as late as possible before this thread ends, perhaps twice. @param {() => void} action @returns {void} */
function beforeExit(action) {
  wrap(process, "emit", (emit, self, args) => {
    // A program may emit the event itself, to test its listeners.
    if (args[0] !== "exit" || !Reflect.get(process, "_exiting")) return Reflect.apply(emit, self, args);
    try {
      return Reflect.apply(emit, self, args);
    } finally {
      action();
    }
  });
  before(process, "reallyExit", action);
  // Node exits at once if a listener for an uncaught exception throws.
  wrap(process, "_fatalException", (handle, self, args) => {
    let hasReturned = false;
    try {
      return [Reflect.apply(handle, self, args), (hasReturned = true)][0];
    } finally {
      if (!hasReturned) action();
    }
  });
  if (!isMainThread) return;
  if ("execve" in process) before(process, "execve", action);
  before(process, "kill", (_, args) => {
    const name = unheardSignal(args);
    if (name && !HARMLESS.includes(name)) action();
  });
}

/**
 * The name of the signal, if a call of `process.kill` reaches this process and it has no listener.
 * @param {any[]} args @returns {string | undefined}
 */
function unheardSignal([pid, signal = "SIGTERM"]) {
  const name = Object.keys(signals).find((name) => name === signal || Reflect.get(signals, name) === signal);
  const isOwn = [0, process.pid, -process.pid].includes(Number(pid));
  return name && isOwn && process.listenerCount(name) === 0 ? name : undefined;
}

/** @param {(worker: Worker) => void} action @returns {void} */
function beforeTerminate(action) {
  before(Worker.prototype, "terminate", action);
}

/** @param {(worker: Worker) => boolean} action Says whether the program may hear of the worker. @returns {void} */
function onWorker(action) {
  wrap(process, "emit", (emit, self, args) => {
    if (args[0] === "worker" && args[1] instanceof Worker && !action(args[1])) return false;
    return Reflect.apply(emit, self, args);
  });
}

/**
 * Reports whether the program listens for each signal, and each time that it is given one.
 * @param {string[]} names @param {(name: string, isHandled: boolean) => void} setHandled
 * @param {(name: string) => void} delivered @returns {void}
 */
function trackSignals(names, setHandled, delivered) {
  for (const name of names) setHandled(name, process.listenerCount(name) > 0);
  before(process, "emit", (_, [event, name, number]) => {
    // Only a real signal comes with its number.
    if (names.includes(event) && name === event && typeof number === "number") delivered(event);
    else if (event === "newListener" && names.includes(name)) setHandled(name, true);
    else if (event === "removeListener" && names.includes(name)) setHandled(name, process.listenerCount(name) > 0);
  });
}

/** Tells the recorder if a write has failed because the disk is full. @param {unknown} error @returns {void} */
function noteLackOfRoom(error) {
  try {
    if (/ENOSPC|EDQUOT|EFBIG/.test(`${error}`)) writeFileSync(`${__dirname}/records/no-room`, "");
  } catch {
    // Not even an empty file fits.
  }
}

module.exports = { HARMLESS, noteLackOfRoom, after, before, beforeExit, beforeTerminate, onWorker, trackSignals, unheardSignal, wrap };
