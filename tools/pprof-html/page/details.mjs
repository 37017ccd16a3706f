// The chosen function: its figures, its callers and callees, and its source.
import { data, lookUp } from "./data.mjs";
import { amountAt, isFiltered, neighboursOf } from "./model.mjs";
import { exactly, pipeline } from "./pipeline.mjs";
import { go } from "./state.mjs";
import { button, describe, element, formatNet, nameCell, net, numberCell, percent, roomIn, toneOf } from "./text.mjs";

const MOST_NEIGHBOURS = 40;

/** @param {import("./state.mjs").State} state @param {string} title @param {import("./model.mjs").Sides} edges @param {number} whole @returns {HTMLElement[]} */
function neighbours(state, title, edges, whole) {
  /** @type {number[]} */
  const found = [];
  for (let at = 0; at < data.names.length; at++) if ((edges[0][at] || edges[1][at]) && net(amountAt(edges, at))) found.push(at);
  const room = roomIn(state.view === "flame" ? 2 / 7 : 0.4) - 24;
  found.sort((a, b) => Math.abs(net(amountAt(edges, b))) - Math.abs(net(amountAt(edges, a))));
  const row = (/** @type {number} */ other) => {
    const [amount, name] = [amountAt(edges, other), nameCell(other, room, `${title} ${other}`, () => go({ chosen: other }))];
    const share = data.runs ? [] : [element("td", "faint", percent(amount[1], whole))];
    return element("tr", "", numberCell(formatNet(amount, state.column), net(amount), toneOf(amount)), ...share, name);
  };
  const body = element("tbody", "", ...found.slice(0, MOST_NEIGHBOURS).map(row));
  const more = button(`Show all ${found.length}`, "all", () => {
    body.append(...found.slice(MOST_NEIGHBOURS).map(row));
    more.remove();
  });
  [more.className, more.hidden] = ["more", found.length <= MOST_NEIGHBOURS];
  return [element("h3", "", title + (found.length ? "" : ": none")), element("table", title.toLowerCase(), body), more];
}

/** @param {import("./state.mjs").State} state @param {number} chosen @returns {HTMLElement[]} */
function source(state, chosen) {
  const listings = lookUp(data.columns[state.column].listings, data.names[chosen]) ?? [];
  const row = (/** @type {string[]} */ cells) => {
    const classes = [cells[2] === "" && cells[3] !== "" ? "instruction" : "", /[1-9]/.test(cells[1]) ? "hot" : ""];
    return element("tr", classes.join(" "), ...cells.map((text, at) => element("td", at === 2 || text === "." ? "faint" : "", text)));
  };
  const head = () => element("thead", "", element("tr", "", ...["flat", "cum", "line", "source"].map((it) => element("th", "", it))));
  return listings.flatMap(({ file, rows }) => {
    const code = element("div", "code", element("table", "", head(), element("tbody", "", ...rows.map(row))));
    code.tabIndex = 0;
    return [element("h3", "", `${file || "Instructions"}${isFiltered(state) ? ", in the whole profile" : ""}`), code];
  });
}

/** @param {import("./state.mjs").State} state @param {"focus" | "ignore"} filter @returns {void} */
export function filterChosen(state, filter) {
  if (state.chosen === undefined || state[filter].includes(state.chosen)) return;
  go({ [filter]: [...state[filter], state.chosen], chosen: filter === "focus" ? state.chosen : undefined, zoom: [] });
}

/** @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @returns {HTMLElement[]} */
export function drawDetails(state, sums) {
  const { chosen, column } = state;
  if (chosen === undefined) return [];
  const [flat, cum] = [sums.flat, sums.cum].map((it) => amountAt(it, chosen));
  const [callers, callees] = neighboursOf(sums, chosen);
  const actions = [button("Focus (f)", "focus", () => filterChosen(state, "focus")), button("Ignore (i)", "ignore", () => filterChosen(state, "ignore"))];
  return [
    element("h2", "", data.names[chosen]),
    element("div", "", `flat ${describe(flat, sums.whole, column)}, cum ${describe(cum, sums.whole, column)}`),
    element("div", "row", ...actions),
    ...neighbours(state, "Callers", callers, cum[1]),
    ...neighbours(state, "Callees", callees, cum[1]),
    element("p", "faint", "The same: ", element("code", "", pipeline(state, ["pprof-peek", exactly(chosen)]))),
    ...source(state, chosen),
  ];
}
