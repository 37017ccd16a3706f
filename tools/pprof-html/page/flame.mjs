// The flame graph, with its roots at the top. Only the boxes that are wide enough to see are added up.
import { byId, data } from "./data.mjs";
import { callerOf, firstCallee, functionOf, nextSibling } from "./model.mjs";
import { nameOrder } from "./ranking.mjs";
import { go } from "./state.mjs";
import { describe, element, fitted, matcher, percent } from "./text.mjs";

const [ROW_PIXELS, CHARACTER_PIXELS, LEAST_PIXELS, MOST_BOXES] = [18, 7, 3, 1500];

/**
 * A box has calls of the tree. Inverted, `leaves` has the call that each stack ends in, and `calls` how far up it has been followed.
 * @typedef {{ of: number, calls: number[], leaves: number[], amount: import("./model.mjs").Amount, width: number, inner?: Box[] }} Box
 */

/** In a diff a stack is as wide as its larger side. @param {import("./model.mjs").Sums} sums @param {boolean} inverted @returns {{ root: Box, inside: (box: Box) => Box[] }} */
function treeOf(sums, inverted) {
  const [[base, now], [baseRuns, newRuns]] = [sums.own, data.runs ?? [1, 1]];
  const [widths, leaves] = [new Float64Array(now.length), /** @type {number[]} */ ([])];
  let whole = 0;
  for (let call = now.length - 1; call >= 0; call--) {
    const own = base[call] ? Math.max(Math.abs(now[call]) / newRuns, Math.abs(base[call]) / baseRuns) : Math.abs(now[call]) / newRuns;
    whole += own;
    widths[call] += own;
    if (call && !inverted) widths[callerOf[call]] += widths[call];
    else if (call && own) leaves.push(call);
  }
  const sides = inverted ? sums.own : sums.below;
  const inside = (/** @type {Box} */ box) => {
    if (box.inner) return box.inner;
    /** @type {Map<number, Box>} */
    const found = new Map();
    const add = (/** @type {number} */ call, /** @type {number} */ leaf) => {
      let inner = found.get(functionOf[call]);
      if (!inner) found.set(functionOf[call], (inner = { of: functionOf[call], calls: [], leaves: [], amount: [0, 0], width: 0 }));
      inner.calls.push(inverted ? callerOf[call] : call);
      inner.leaves.push(leaf);
      inner.amount[0] += sides[0][leaf] / baseRuns;
      inner.amount[1] += sides[1][leaf] / newRuns;
      inner.width += widths[leaf];
    };
    if (inverted) box.calls.forEach((call, at) => call && add(call, box.leaves[at]));
    else for (let call = firstCallee[box.calls[0]]; call; call = nextSibling[call]) if (widths[call]) add(call, call);
    return (box.inner = [...found.values()].sort((a, b) => nameOrder[a.of] - nameOrder[b.of]));
  };
  return { root: { of: -1, calls: inverted ? leaves : [0], leaves, amount: sums.total, width: whole }, inside };
}

/** From white to red for what has grown, and to blue for what has shrunk. @param {Box} box @returns {string} */
function colourOfChange({ amount: [base, now], width }) {
  const pale = Math.round(245 - 135 * Math.sqrt(Math.min(1, Math.abs(now - base) / width)));
  return now > base ? `rgb(255 ${pale} ${pale})` : `rgb(${pale} ${pale} ${now < base ? 255 : pale})`;
}

/** The share of the width that is in or under a function that matches. @param {import("./model.mjs").Sums} sums @param {boolean[]} hits @returns {string} */
function matchedShare(sums, hits) {
  const isInside = new Uint8Array(functionOf.length);
  let matched = 0;
  for (let call = 1; call < isInside.length; call++) {
    isInside[call] = isInside[callerOf[call]] | Number(hits[functionOf[call]]);
    if (isInside[call]) matched += sums.own[1][call];
  }
  return percent(matched / (data.runs?.[1] ?? 1), sums.whole);
}

/** @typedef {{ box: Box, left: number, depth: number, outer?: Placed, button?: HTMLElement }} Placed */

/** @type {{ sums: import("./model.mjs").Sums, inverted: boolean } & ReturnType<typeof treeOf> | undefined} */
let lastTree;

/** The boxes level by level, so that the deepest and narrowest are the ones left out. @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @param {number} pixels @returns {{ placed: Placed[], zoomed: Placed }} */
function place(state, sums, pixels) {
  if (lastTree?.sums !== sums || lastTree.inverted !== state.inverted) lastTree = { sums, inverted: state.inverted, ...treeOf(sums, state.inverted) };
  const { root, inside } = lastTree;
  /** @type {Placed[]} */
  const path = [{ box: root, left: 0, depth: 0 }];
  for (const wanted of state.zoom) {
    const box = inside(path[path.length - 1].box).find((it) => it.of === wanted);
    if (!box) break;
    path.push({ box, left: 0, depth: path.length, outer: path[path.length - 1] });
  }
  const zoomed = path[path.length - 1];
  let shown = [zoomed];
  const least = (zoomed.box.width * LEAST_PIXELS) / pixels;
  for (const outer of shown) {
    let left = outer.left;
    for (const box of inside(outer.box)) {
      if (box.width >= least) shown.push({ box, left, depth: outer.depth + 1, outer });
      left += box.width;
    }
  }
  if (shown.length > MOST_BOXES) shown = shown.sort((a, b) => b.box.width - a.box.width || a.depth - b.depth).slice(0, MOST_BOXES);
  return { placed: [...path.slice(0, -1), ...shown], zoomed };
}

/** @param {Placed} placed @returns {number[]} */
function pathTo(placed) {
  const path = [];
  for (let at = placed; at.outer; at = at.outer) path.push(at.box.of);
  return path.reverse();
}

/** @param {Placed[]} placed @param {Placed} here @param {string} key @returns {Placed | undefined} */
function neighbourBox(placed, here, key) {
  const level = placed.filter((it) => it.depth === here.depth).sort((a, b) => a.left - b.left);
  const [widest] = placed.filter((it) => it.outer === here).sort((a, b) => b.box.width - a.box.width);
  return { ArrowUp: here.outer, ArrowDown: widest, ArrowLeft: level[level.indexOf(here) - 1], ArrowRight: level[level.indexOf(here) + 1] }[key];
}

/** @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @returns {HTMLElement[]} */
export function drawFlame(state, sums) {
  const pixels = Math.max(byId("view").clientWidth - 16, 200);
  const [{ placed, zoomed }, graph] = [place(state, sums, pixels), element("div", "")];
  if (!zoomed.box.width) return [element("p", "", "No sample is left.")];
  const hits = state.search ? data.names.map(matcher(state.search)) : [];
  for (const it of placed) {
    const { box, left, depth } = it;
    const [name, share] = [data.names[box.of] ?? "all", Math.min(1, box.width / zoomed.box.width)];
    const classes = [data.kinds[box.of], depth < zoomed.depth && "outer", hits[box.of] && "hit", box.of === state.chosen && "chosen"];
    const room = Math.floor((share * pixels - 4) / CHARACTER_PIXELS);
    const made = (it.button = element("button", classes.filter(Boolean).join(" "), room < 3 ? "" : box.of < 0 ? name : fitted(box.of, room)));
    made.title = `${name}\n${describe(box.amount, sums.whole, state.column)}`;
    [made.tabIndex, made.dataset.value] = [it === zoomed ? 0 : -1, String(Math.round(box.amount[1] - box.amount[0]))];
    made.dataset.key = `box ${pathTo(it).join(" ")}`;
    if (it === zoomed) made.id = "zoomed";
    const fill = data.runs ? `;background:${colourOfChange(box)}` : "";
    made.style.cssText = `top:${depth * ROW_PIXELS}px;left:${(left * 100) / zoomed.box.width}%;width:${share * 100}%${fill}`;
    graph.append(made);
  }
  const placedAt = (/** @type {Event} */ event) => placed.find((it) => it.button === event.target);
  graph.addEventListener("click", (event) => {
    const here = placedAt(event);
    if (here) go({ zoom: pathTo(here), chosen: here.outer ? here.box.of : state.chosen });
  });
  graph.addEventListener("keydown", (event) => {
    const here = placedAt(event);
    if (!here || !event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const next = neighbourBox(placed, here, event.key);
    next?.button?.focus();
    if (next?.outer) go({ chosen: next.box.of }, "amend");
  });
  graph.id = "flame";
  graph.style.height = `${(placed.reduce((most, it) => Math.max(most, it.depth), 0) + 1) * ROW_PIXELS}px`;
  const keys = data.runs ? { grown: "grew", shrunk: "shrank" } : { own: "program", library: "library", kernel: "kernel", memory: "memory management" };
  const legend = Object.entries(keys).flatMap(([kind, word]) => [element("span", `key ${kind}`, word), " "]);
  return [element("p", "faint", ...legend, state.search ? `Matched: ${matchedShare(sums, hits)}` : "A click or Enter zooms, and Esc zooms out."), graph];
}
