// Adds up the samples that the filters keep. Each sum has two sides: the base of a diff, and the new.
import { barCount, data } from "./data.mjs";

/** @typedef {[Float64Array, Float64Array]} Sides */
/** @typedef {[number, number]} Amount */
/** @typedef {{ own: Sides, below: Sides, flat: Sides, cum: Sides, bars: Float64Array, total: Amount, whole: number }} Sums Shares are of `whole`, which ignores signs. */

const callCount = data.functions.length;
export const functionOf = Int32Array.from(data.functions);
export const callerOf = new Int32Array(data.distances);
for (let call = 0; call < callCount; call++) callerOf[call] = call - callerOf[call];
export const [firstCallee, nextSibling] = [new Int32Array(callCount), new Int32Array(callCount)];
/** The calls of each function, as a list. */
const [firstCallOf, nextOfFunction] = [new Int32Array(data.names.length), new Int32Array(callCount)];
for (let call = callCount - 1; call > 0; call--) {
  nextOfFunction[call] = firstCallOf[functionOf[call]];
  firstCallOf[functionOf[call]] = call;
  nextSibling[call] = firstCallee[callerOf[call]];
  firstCallee[callerOf[call]] = call;
}

/** Whether each call has no caller with the same function, and so counts in that function's cum value. */
const isOutermost = new Uint8Array(callCount);
const openCalls = new Int32Array(data.names.length);
for (let call = firstCallee[0]; call; ) {
  isOutermost[call] = Number(openCalls[functionOf[call]]++ === 0);
  let next = firstCallee[call];
  for (; !next && call; call = callerOf[call]) {
    openCalls[functionOf[call]]--;
    next = nextSibling[call];
  }
  call = next;
}

/** @param {number} len @returns {Sides} */
const newSides = (len) => [new Float64Array(len), new Float64Array(len)];

/** A sum as it is shown: the mean of each side's runs. @param {Sides} sides @param {number} at @returns {Amount} */
export const amountAt = (sides, at) => [sides[0][at] / (data.runs?.[0] ?? 1), sides[1][at] / (data.runs?.[1] ?? 1)];

/** Whether the filters on functions drop each call's samples. @param {import("./state.mjs").State} state @returns {Uint8Array} */
function droppedCalls({ focus, ignore }) {
  const [dropped, has] = [new Uint8Array(callCount), new Uint8Array(callCount)];
  for (const [functions, unwanted] of /** @type {const} */ ([[focus, 0], [ignore, 1]])) {
    for (const wanted of functions) {
      // As in pprof-filter, a sample with no stack passes neither filter.
      dropped[0] = 1;
      for (let call = 1; call < callCount; call++) {
        has[call] = functionOf[call] === wanted ? 1 : has[callerOf[call]];
        if (has[call] === unwanted) dropped[call] = 1;
      }
    }
  }
  return dropped;
}

/** @param {import("./state.mjs").State} state @returns {Sums} */
function addUp(state) {
  const [calls, sets, bars, isBase] = data.keys;
  const [values, dropped] = [data.values[state.column], droppedCalls(state)];
  const hasLabels = data.labelSets.map((set) => state.labels.every((label) => set.includes(label)));
  const [from, to] = state.phase ?? [-1, barCount];
  const [own, barSums] = [newSides(callCount), new Float64Array(barCount + 1)];
  let whole = 0;
  for (let at = 0; at < values.length; at++) {
    if (dropped[calls[at]] || !hasLabels[sets[at]]) continue;
    if (!isBase[at]) barSums[bars[at]] += values[at];
    if (bars[at] <= from || bars[at] > to) continue;
    own[1 - isBase[at]][calls[at]] += values[at];
    if (!isBase[at]) whole += Math.abs(values[at]);
  }
  /** @type {Sides} */
  const below = [data.runs ? own[0].slice() : own[0], own[1].slice()];
  const [flat, cum] = [newSides(data.names.length), newSides(data.names.length)];
  for (const side of data.runs ? [0, 1] : [1]) {
    const [sideOwn, sideBelow, sideFlat, sideCum] = [own[side], below[side], flat[side], cum[side]];
    for (let call = callCount - 1; call > 0; call--) {
      if (!sideBelow[call] && !sideOwn[call]) continue;
      sideBelow[callerOf[call]] += sideBelow[call];
      sideFlat[functionOf[call]] += sideOwn[call];
      if (isOutermost[call]) sideCum[functionOf[call]] += sideBelow[call];
    }
  }
  return { own, below, flat, cum, bars: barSums, total: amountAt(below, 0), whole: whole / (data.runs?.[1] ?? 1) };
}

/** The sums of the latest views, so that the way back is quick. @type {Map<string, Sums>} */
const latestSums = new Map();
const KEPT_SUMS = 3;

/** @param {import("./state.mjs").State} state @returns {Sums} */
export function sumsOf(state) {
  const key = JSON.stringify([state.column, state.focus, state.ignore, state.labels, state.phase]);
  const sums = latestSums.get(key) ?? addUp(state);
  latestSums.delete(key);
  latestSums.set(key, sums);
  if (latestSums.size > KEPT_SUMS) latestSums.delete([...latestSums.keys()][0]);
  return sums;
}

/** @param {import("./state.mjs").State} state @returns {boolean} */
export const isFiltered = (state) => Boolean(state.focus.length + state.ignore.length + state.labels.length || state.phase);

/** The callers and the callees of a function. A call counts once in a stack. @param {Sums} sums @param {number} centre @returns {Sides[]} */
export function neighboursOf(sums, centre) {
  const found = [newSides(data.names.length), newSides(data.names.length)];
  const count = (/** @type {number} */ call) => {
    const [caller, callee] = [functionOf[callerOf[call]], functionOf[call]];
    if (!callerOf[call] || caller === callee) return;
    let earlier = isOutermost[call] || isOutermost[callerOf[call]] ? 0 : callerOf[call];
    while (callerOf[earlier] && (functionOf[earlier] !== callee || functionOf[callerOf[earlier]] !== caller)) earlier = callerOf[earlier];
    if (callerOf[earlier]) return;
    for (let side = 0; side < 2; side++) found[Number(caller === centre)][side][caller === centre ? callee : caller] += sums.below[side][call];
  };
  for (let call = firstCallOf[centre]; call; call = nextOfFunction[call]) {
    count(call);
    for (let inner = firstCallee[call]; inner; inner = nextSibling[inner]) count(inner);
  }
  return found;
}
