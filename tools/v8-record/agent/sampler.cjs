// Samples this thread, and appends records to its file, one JSON object on each line. records.rs
// reads them.
"use strict";
const { closeSync, openSync, readlinkSync, writeFileSync } = require("node:fs");
const inspector = require("node:inspector");
const { basename, join } = require("node:path");
const { isMainThread, threadId } = require("node:worker_threads");
/** @type {typeof import("../../../common/record/process/hooks.cjs")} */
const hooks = require(`${__dirname}/hooks.cjs`);

/** @typedef {[method: string, parameters?: object]} Command */
/**
 * @typedef {object} Plan
 * @property {string} option What NODE_OPTIONS needs to load the preload.
 * @property {string} records The folder to write in.
 * @property {boolean} mainThreadOnly
 * @property {boolean} commandLines
 * @property {string | null} snapshotPrimer Set if a heap snapshot is wanted. plan.rs explains it.
 * @property {Command[]} setup
 * @property {Command} start
 * @property {Command} stop
 * @property {Command | null} peek Gives all samples so far, where restarting would lose some.
 * @property {boolean} bridge Whether a second profile must keep V8's profiler alive meanwhile.
 * @property {{ shortestMs: number, longestMs: number, costFactor: number, limitMs: number }} checkpoints
 */

// A program may replace these with fakes.
const { now } = Date;
const { stringify } = JSON;
const { cpuUsage } = process;

/** A worker has arguments of its own, so it is told those of its process. @returns {string} */
function commandLine() {
  const { getEnvironmentData, setEnvironmentData } = require("node:worker_threads");
  const key = "profpipe.command";
  if (isMainThread) setEnvironmentData(key, [process.argv0, ...process.execArgv, ...process.argv.slice(1)].join(" "));
  return String(getEnvironmentData(key) ?? "");
}
const { profile: startProfile, profileEnd: endProfile } = /** @type {any} */ (inspector).console;
const BRIDGE = "v8-record";
/** Node's own profiler would print each bridge on the program's standard error. */
const hasNodeProfiler = `${process.execArgv} ${process.env.NODE_OPTIONS}`.includes("--cpu-prof");

/** The system's id of this thread, as other profilers show it. @returns {string} */
function systemThreadId() {
  try {
    return basename(readlinkSync("/proc/thread-self"));
  } catch {
    return isMainThread ? `${process.pid}` : `${process.pid}.${threadId}`;
  }
}

/** Only the first process can create the file. @param {Plan} plan @returns {boolean} */
function claimSnapshot(plan) {
  try {
    writeFileSync(join(plan.records, "snapshot-claim"), "", { flag: "wx" });
    return true;
  } catch {
    return false;
  }
}

class Sampler {
  /** @param {Plan} plan */
  constructor(plan) {
    // This throws where Node has no inspector, as in the parent process of `node --test`.
    this.session = new inspector.Session();
    this.session.connect();
    this.plan = plan;
    this.began = now();
    this.since = this.began;
    this.takesSnapshot = plan.snapshotPrimer !== null && isMainThread && claimSnapshot(plan);
    // It stays open, since the program may give up the right to open it.
    this.file = openSync(join(plan.records, `${this.began}-${process.pid}-${threadId}.thread`), "wx");
    const [executable, command] = [process.execPath, plan.commandLines ? commandLine() : ""];
    this.write({ thread: { tid: systemThreadId(), takesSnapshot: this.takesSnapshot, executable, command } });
  }

  /** @param {...(object | string)} records @returns {void} */
  write(...records) {
    try {
      if (this.file >= 0) writeFileSync(this.file, records.map((record) => `${stringify(record)}\n`).join(""));
    } catch (error) {
      hooks.noteLackOfRoom(error);
      throw error;
    }
  }

  /** A session on its own thread answers before `post` returns. @param {Command} command @returns {any} */
  ask([method, parameters]) {
    /** @type {[Error | null, object | undefined]} */
    let reply = [null, undefined];
    this.session.post(method, parameters, (error, result) => (reply = [error, result]));
    if (reply[0]) throw reply[0];
    return reply[1];
  }

  /** @param {Command} command It answers with a profile. @param {...string} more @returns {void} */
  writeChunk(command, ...more) {
    const { profile } = this.ask(command);
    // A heap profile lists each sample beside its tree, which has all that is needed.
    if (profile.head) delete profile.samples;
    const script = process.argv[1];
    const name = typeof script === "string" ? basename(script) : "";
    this.write({ chunk: { name, since: this.since, until: now() } }, profile, this.usage(), ...more);
  }

  /** @returns {object} The CPU time of the whole process. */
  usage() {
    const { user, system } = cpuUsage();
    return { cpuMicros: user + system };
  }

  /** @returns {number} The milliseconds until the first checkpoint. */
  start() {
    for (const command of [...this.plan.setup, this.plan.start]) this.ask(command);
    this.since = now();
    return this.plan.checkpoints.shortestMs;
  }

  /** @returns {number} The milliseconds until the next one. */
  checkpoint() {
    const { peek, bridge, start, stop, checkpoints } = this.plan;
    if (bridge && hasNodeProfiler) return checkpoints.limitMs;
    const began = now();
    if (bridge) startProfile(BRIDGE);
    try {
      this.writeChunk(peek ?? stop);
    } catch {
      // The disk may be full. Records after a torn one could not be read.
      this.file = -1;
    }
    if (!peek) this.ask(start);
    this.since = now();
    if (bridge) endProfile(BRIDGE);
    const byAge = Math.min(Math.max((began - this.began) >> 1, checkpoints.shortestMs), checkpoints.longestMs);
    return Math.max(byAge, Math.min((now() - began) * checkpoints.costFactor, checkpoints.limitMs));
  }

  /** @param {number} id Of a worker that has started. @returns {void} */
  noteWorker(id) {
    try {
      this.write({ worker: id });
    } catch {
      this.file = -1;
    }
  }

  /** @returns {void} */
  finish() {
    this.write("ending");
    this.writeChunk(this.plan.stop, "ending");
    if (this.takesSnapshot) {
      const { result } = this.ask(["Runtime.evaluate", { expression: this.plan.snapshotPrimer, silent: true }]);
      if (result.objectId) this.ask(["Runtime.getProperties", { objectId: result.objectId, ownProperties: true }]);
    }
    this.session.disconnect();
    if (this.takesSnapshot) require("node:v8").writeHeapSnapshot(join(this.plan.records, "snapshot"));
    this.write(this.usage(), "end");
    closeSync(this.file);
    this.file = -1;
  }
}

module.exports = { Sampler };
