// The thread that connects the process's inspector to the recorder, with one JSON message on each
// line of a socket. It also passes on what the other threads ask, and holds a fatal signal back until
// the recorder has the samples. If the recorder is gone, the program runs on, and waits for nothing.
"use strict";
const { getEventListeners } = require("node:events");
const { openSync } = require("node:fs");
const { Session } = require("node:inspector");
const { connect } = require("node:net");
const { BroadcastChannel, MessagePort, threadId, workerData } = require("node:worker_threads");
const shared = require("./shared.cjs");

/** Linux's flag to open a folder that may not be listed. */
const O_PATH = 0o10000000;
/** @type {{ first: import("./shared.cjs").Question, measuresCoverage: boolean }} */
const { first, measuresCoverage } = workerData;
/** What to do when the recorder answers, by ticket. @type {Map<number, (isDone: boolean) => void>} */
const waiting = new Map();
const session = new Session();
/** @type {import("node:net").Socket | undefined} */
let socket;
let lastTicket = 0;
let isDying = false;

/** @param {object} message @returns {void} */
const send = (message) => void socket?.write(`${JSON.stringify(message)}\n`);

/** @param {string} method @param {object} params @param {(isDone: boolean) => void} then @returns {void} */
function askRecorder(method, params, then) {
  if (!socket) return then(false);
  waiting.set(++lastTicket, then);
  send({ method, params: { ...params, ticket: lastTicket } });
}

/** @param {{ id: number, method: string, params: any }} request @returns {void} */
function onRequest({ id, method, params }) {
  if (method === "Agent.answer") {
    waiting.get(params.ticket)?.(params.isDone);
    waiting.delete(params.ticket);
  } else if (method === "Agent.handlesSignals") {
    send({ id, result: { value: shared.SIGNALS.some(shared.isSignalHandled) } });
  } else {
    session.post(method, params, (error, result) => send(error ? { id, error: { message: error.message } } : { id, result }));
  }
}

/** @returns {void} */
function onRecorderGone() {
  socket = undefined;
  // Closing the session stops the main thread's profiler, but would drop its coverage too.
  if (!measuresCoverage) session.disconnect();
  for (const then of waiting.values()) then(false);
  waiting.clear();
}

/** @returns {void} */
function connectToRecorder() {
  const records = `${__dirname}/records`;
  // The path of a socket must be short.
  const folder = process.platform === "linux" ? `/proc/self/fd/${openSync(records, O_PATH)}` : records;
  let rest = "";
  socket = connect(`${folder}/socket`).setEncoding("utf8");
  socket.on("error", () => {}).on("close", onRecorderGone);
  socket.on("data", (text) => {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) onRequest(JSON.parse(line));
  });
}

/**
 * A listener on the main thread would keep a busy program alive after a fatal signal. Node offers
 * signals to workers only through an internal module. Without that, a signal ends the process at
 * once, and the last checkpoint is what remains.
 * @returns {void}
 */
function listenForSignals() {
  try {
    const internal = require(["internal", "process", "signal"].join("/"));
    process.on("newListener", internal.startListeningIfSignal);
    process.on("removeListener", internal.stopListeningIfSignal);
  } catch {
    // The listeners are then never called.
  }
  for (const name of shared.SIGNALS) process.on(name, onSignal);
}

/** @returns {void} */
function releaseSignals() {
  for (const name of shared.SIGNALS) process.off(name, onSignal);
}

/** @param {string} name @returns {void} */
function onSignal(name) {
  if (shared.claimSignal(name) || isDying) return;
  isDying = true;
  askRecorder("Agent.threadEnding", { thread: 0 }, () => {
    releaseSignals();
    process.kill(process.pid, name);
  });
}

/** Gives the signals back to the system. One that has come already still ends the process. @param {() => void} then @returns {void} */
function leave(then) {
  // One more turn of the event loop delivers such a signal.
  setImmediate(() =>
    setImmediate(() => {
      if (isDying) return;
      releaseSignals();
      session.disconnect();
      then();
      shared.setWatching(false);
    }),
  );
}

/** @param {import("./shared.cjs").Notice} notice @returns {void} */
function onNotice({ method, params, answer }) {
  if (!answer) return send({ method, params });
  if (method === "Watcher.leave") return leave(() => shared.give(answer, true));
  if (method === "Watcher.signal") return shared.give(answer, process.kill(params.pid, params.signal));
  askRecorder(method, params, (isDone) => shared.give(answer, isDone));
}

/**
 * From Node 22 on, the first event of a channel loads all of `fetch`, which takes up to 100 ms. The
 * port inside the channel gives the messages with no event.
 * @returns {void}
 */
function listenForNotices() {
  const channel = new BroadcastChannel(shared.CHANNEL);
  const port = Object.getOwnPropertySymbols(channel).map((key) => Reflect.get(channel, key)).find((it) => it instanceof MessagePort);
  const [own] = port ? getEventListeners(port, "message") : [];
  if (port && own) port.on("message", onNotice).off("message", /** @type {any} */ (own));
  else channel.onmessage = (event) => onNotice(/** @type {any} */ (event).data);
}

process.on("exit", () => {
  shared.setWatching(false);
  shared.give(first.answer, false);
});
connectToRecorder();
session.connectToMainThread();
session.on("inspectorNotification", send);
listenForSignals();
listenForNotices();
shared.setWatching(true);
send({ method: "Agent.watching", params: { thread: threadId, tid: shared.systemThreadId() } });
onNotice(first);
