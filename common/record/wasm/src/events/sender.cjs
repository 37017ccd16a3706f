// Talks to the recorder for one thread. node.rs describes the requests, and pipe.rs the messages.
// If the recorder is gone, the program runs on, and nothing is sent.
"use strict";
const fs = require("node:fs");
const { setTimeout } = require("node:timers");
/** @type {typeof import("../../../process/hooks.cjs")} */
const { beforeExit, noteLackOfRoom } = require(`${__dirname}/hooks.cjs`);
/** @type {{ recorder: number }} */
const { recorder } = JSON.parse(fs.readFileSync(`${__dirname}/settings.json`, "utf8"));

const [GAP, IDLE] = [2, 8];
const NUMBERS = 4;
const FLUSH_MILLIS = 20;
const prefix = `${__dirname}/records/${process.pid}-${require("node:worker_threads").threadId}-${Date.now()}`;
const buffer = new Float64Array(2048 * NUMBERS);
const sleeper = new Int32Array(new SharedArrayBuffer(4));
/** Passing these as arguments takes more stack than a write does. */
const STACK_PROBE = Array.from({ length: 8192 });

let length = 0;
let requests = 0;
let isIdle = true;
let isWriting = false;
/** The descriptor of the pipe, once it is open and while it works. @type {number | undefined} */
let pipe;

/**
 * Throws if the program has all but filled its stack. An overflow in the middle of a write would tear
 * a message, and the program may catch it and go on.
 * @returns {void}
 */
const checkStack = () => Reflect.apply(() => {}, undefined, STACK_PROBE);

/** @param {Uint8Array} bytes @returns {void} */
function write(bytes) {
  try {
    for (let at = 0; pipe !== undefined && at < bytes.length; ) at += fs.writeSync(pipe, bytes, at);
  } catch {
    pipe = undefined;
  }
}

/**
 * A timeout of `node:vm` may end this at any call, and no `finally` runs then. So what belongs
 * together goes in one write, and a write that may not have happened is told of as a gap.
 * @returns {void}
 */
function flush() {
  const count = length;
  const wasCut = isWriting;
  isWriting = true;
  length = 0;
  write(new Uint8Array(buffer.buffer, 0, count * buffer.BYTES_PER_ELEMENT));
  isWriting = false;
  if (wasCut) sendJson(GAP, JSON.stringify("a timeout stopped a script while its events were sent, so some may be lost"));
}

/** @returns {void} */
function rest() {
  if (isIdle) return;
  send(IDLE, 0, 0, 0);
  flush();
  isIdle = true;
}

/** @param {number} tag @param {number} a @param {number} b @param {number} c @returns {void} */
function send(tag, a, b, c) {
  // The first message after a rest goes at once, so that the recorder knows that more may be held.
  const isFull = length === buffer.length;
  if (isIdle || isFull) checkStack();
  if (isFull) flush();
  buffer[length] = tag;
  buffer[length + 1] = a;
  buffer[length + 2] = b;
  buffer[length + 3] = c;
  length += NUMBERS;
  if (!isIdle) return;
  flush();
  setTimeout(rest, FLUSH_MILLIS).unref();
  isIdle = false;
}

/** @param {number} kind @param {string} json @returns {void} */
function sendJson(kind, json) {
  checkStack();
  const bytes = Buffer.from(json);
  flush();
  write(Buffer.concat([new Uint8Array(Float64Array.of(kind, bytes.length, 0, 0).buffer), bytes]));
}

/**
 * Waits for the recorder's answer to a module that `script` instantiates.
 * @param {Uint8Array} bytes @param {string} script
 * @returns {{ id: number, functionCount: number, rewritten: Uint8Array } | undefined}
 */
function request(bytes, script) {
  const name = `${prefix}.${requests++}`;
  try {
    fs.writeFileSync(`${name}.new`, Buffer.concat([Buffer.from(`${script}\0`), bytes]));
    fs.renameSync(`${name}.new`, `${name}.request`);
    while (!fs.existsSync(`${name}.reply`)) {
      // These throw when the recorder has been killed, and when it has ended.
      process.kill(recorder, 0);
      fs.accessSync(`${__dirname}/records`);
      Atomics.wait(sleeper, 0, 0, 1);
    }
    const reply = fs.readFileSync(`${name}.reply`);
    fs.unlinkSync(`${name}.reply`);
    if (requests === 1) pipe = fs.openSync(`${prefix}.events`, fs.constants.O_WRONLY);
    return { id: reply.readUInt32LE(0), functionCount: reply.readUInt32LE(4), rewritten: reply.subarray(8) };
  } catch (error) {
    noteLackOfRoom(error);
    return undefined;
  }
}

/** Calls `action` when this thread ends, and then sends what is left. @param {() => void} action @returns {void} */
function atEnd(action) {
  beforeExit(() => {
    action();
    rest();
  });
}

module.exports = { atEnd, request, send, sendJson };
