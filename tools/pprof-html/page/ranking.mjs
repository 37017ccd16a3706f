// The table of functions.
import { data, lookUp } from "./data.mjs";
import { amountAt, isFiltered } from "./model.mjs";
import { go } from "./state.mjs";
import { button, element, format, formatNet, matcher, nameCell, net, numberCell, percent, relativeChange, roomIn, toneOf } from "./text.mjs";

const ROWS_AT_A_TIME = 60;

/** The functions in order. Changes beyond noise come first. @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @returns {number[]} */
export function ranked(state, sums) {
  const key = `${state.sort} ${state.search}`;
  if (lastOrder?.sums !== sums || lastOrder.key !== key) lastOrder = { sums, key, rows: inOrder(state, sums) };
  return lastOrder.rows;
}

/** @type {{ sums: import("./model.mjs").Sums, key: string, rows: number[] } | undefined} */
let lastOrder;

/** @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @returns {number[]} */
function inOrder(state, sums) {
  const [sides, matches] = [state.sort === "cum" ? sums.cum : sums.flat, matcher(state.search)];
  const [sizes, rows] = [new Float64Array(data.names.length), /** @type {number[]} */ ([])];
  const isTested = Object.keys(data.columns[state.column].noise[0]).length > 0;
  for (const at of byName) {
    if (!(sums.cum[0][at] || sums.cum[1][at] || sums.flat[1][at]) || (state.search && !matches(data.names[at]))) continue;
    const isBeyondNoise = isTested && (noiseOf(state, at)?.[0] ?? "noise") !== "noise";
    sizes[at] = state.sort === "name" ? 0 : Math.abs(net(amountAt(sides, at))) * (isBeyondNoise ? 2 ** 54 : 1);
    rows.push(at);
  }
  return rows.sort((a, b) => sizes[b] - sizes[a]);
}

/** The place of each function among all, by name. */
export const nameOrder = new Int32Array(data.names.length);
const byName = data.names.map((_, at) => at).sort((a, b) => (data.names[a] < data.names[b] ? -1 : 1));
byName.forEach((at, place) => (nameOrder[at] = place));

/** @param {import("./state.mjs").State} state @param {number} row @returns {[string, string] | undefined} */
const noiseOf = (state, row) =>
  isFiltered(state) ? undefined : lookUp(data.columns[state.column].noise[Number(state.sort === "cum")], data.names[row]);

/** @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @param {number} row @returns {HTMLElement[]} */
function figures(state, sums, row) {
  const [flat, cum] = [amountAt(sums.flat, row), amountAt(sums.cum, row)];
  if (!data.runs) {
    return [flat[1], cum[1]].flatMap((it) => [numberCell(format(it, state.column), it), element("td", "faint optional", percent(it, sums.whole))]);
  }
  const [shown, noise] = [state.sort === "cum" ? cum : flat, noiseOf(state, row)];
  const verdict = element("td", noise?.[0] ?? "", noise?.[0] ?? "");
  verdict.title = noise ? `After correcting for the machine's speed: ${noise[1]}` : "";
  return [
    ...shown.map((it) => numberCell(format(it, state.column), it, "optional")),
    ...[flat, cum].map((it) => numberCell(formatNet(it, state.column), net(it), toneOf(it))),
    element("td", `optional ${toneOf(shown)}`, relativeChange(shown)),
    verdict,
  ];
}

/** @param {import("./state.mjs").State} state @returns {HTMLElement} */
function headings(state) {
  const titles = data.runs ? ["base", "new", "flat", "cum", "change%", "", "name"] : ["flat", "flat%", "cum", "cum%", "name"];
  const heading = (/** @type {string} */ title) => {
    if (title !== "flat" && title !== "cum" && title !== "name") return element("th", title ? "optional" : "", title);
    const cell = element("th", "", button(data.runs && title !== "name" ? `Δ ${title}` : title, `sort ${title}`, () => go({ sort: title })));
    if (state.sort === title) cell.ariaSort = title === "name" ? "ascending" : "descending";
    return cell;
  };
  return element("thead", "", element("tr", "", ...titles.map(heading)));
}

/** @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @param {number[]} rows @returns {HTMLElement[]} */
export function drawRanking(state, sums, rows) {
  if (!rows.length) return [element("p", "", "No function is left.")];
  const body = element("tbody", "");
  const room = roomIn(0.6) - (innerWidth > 800 ? (data.runs ? 58 : 38) : 24);
  const draw = (/** @type {number} */ row) => {
    const name = nameCell(row, room, `row ${row}`, () => go({ chosen: row }));
    name.querySelector("button")?.setAttribute("tabindex", row === state.chosen || row === rows[0] ? "0" : "-1");
    return element("tr", row === state.chosen ? "chosen" : "", ...figures(state, sums, row), name);
  };
  const extend = (/** @type {number} */ count) => {
    body.append(...rows.slice(body.children.length, body.children.length + count).map(draw));
    [more.textContent, more.hidden] = [`Show more of ${rows.length} rows`, body.children.length === rows.length];
  };
  const more = button("", "more", () => extend(ROWS_AT_A_TIME * 5));
  more.className = "more";
  // The chosen row is among those shown, unless it is far down.
  const place = rows.indexOf(state.chosen ?? -1);
  extend(ROWS_AT_A_TIME + (place < ROWS_AT_A_TIME * 12 ? Math.max(place - ROWS_AT_A_TIME + 20, 0) : 0));
  body.addEventListener("keydown", (event) => {
    const here = /** @type {HTMLElement} */ (event.target).closest("tr");
    const next = { ArrowDown: here?.nextElementSibling, ArrowUp: here?.previousElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.querySelector("button")?.focus();
    go({ chosen: rows[[...body.children].indexOf(next)] }, "amend");
  });
  return [element("table", "", headings(state), body), more];
}
