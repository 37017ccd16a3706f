// Logs the spans of this thread to a file, which spans.rs reads: those of `performance.measure`, and
// those that the MoonBit package marks. A line is `[start, end, name]` in microseconds of the monotonic
// clock. A span that is marked as it runs has one line with no end, and then one with only an end.
"use strict";
const { openSync, writeSync } = require("node:fs");
const { performance } = require("node:perf_hooks");
/** @type {typeof import("../../../common/record/process/hooks.cjs")} */
const hooks = require(`${__dirname}/hooks.cjs`);

/** So many lines in a row are written at once. After that, one write is allowed in each millisecond. */
const BURST = 64;
// A program may replace these with fakes.
const now = performance.now.bind(performance);
const { stringify } = JSON;
// Each pair of readings is too low by the time between the two, which is long for a first call or
// across a wait for a core.
const origin = Math.max(...Array.from({ length: 8 }, () => Number(process.hrtime.bigint()) / 1e6 - now()));

/** @param {number | null} time @returns {number | null} */
const micros = (time) => (time === null ? null : Math.round((origin + time) * 1000));

/** @param {string} path @returns {() => void} It writes the lines that still wait. */
function logSpans(path) {
  let [waiting, credit, last, file] = ["", BURST, 0, -1];
  const flush = () => {
    try {
      if (waiting && file < 0) file = openSync(path, "a");
      if (waiting) writeSync(file, waiting);
    } catch (error) {
      hooks.noteLackOfRoom(error);
    }
    waiting = "";
  };
  /** @param {number} time @param {number | null} start @param {number | null} end @param {string | null} name @returns {void} */
  const log = (time, start, end, name) => {
    waiting += `[${micros(start)},${micros(end)},${stringify(/** @type {any} */ (name)?.toWellFormed?.() ?? name)}]\n`;
    [credit, last] = [Math.min(BURST, credit + time - last), time];
    if (credit < 1 && (end ?? 0) - (start ?? time) < 1) return;
    credit = Math.max(0, credit - 1);
    flush();
  };
  hooks.after(Object.getPrototypeOf(performance), "measure", ({ name, startTime, duration }) => {
    if (Number.isFinite(startTime + duration)) log(now(), startTime, startTime + duration, String(name));
  });
  /** @param {string} [name] @returns {void} */
  const mark = (name) => {
    const time = now();
    if (name === undefined) log(time, null, time, null);
    else log(time, time, null, String(name));
  };
  Object.defineProperty(globalThis, Symbol.for("profpipe.span"), { value: mark, configurable: true });
  return flush;
}

module.exports = { logSpans };
