// Numbers as the reports write them, and elements whose contents are always text.
import { data } from "./data.mjs";

/** @param {number} value @param {number} column @returns {string} */
export function format(value, column) {
  const [{ steps, unit }, whole] = [data.columns[column], Math.round(value)];
  if (whole === 0) return "0";
  if (!steps.length) return `${whole}${["count", "sample", "samples", "unit", "none"].includes(unit) ? "" : unit}`;
  const [factor, symbol] = steps.reduce((best, step) => (step[0] <= Math.abs(whole) ? step : best));
  return `${(whole / factor).toFixed(2).replace(/\.00$/, "")}${symbol}`;
}

/** @param {import("./model.mjs").Amount} amount @returns {number} */
export const net = ([base, now]) => Math.round(now) - Math.round(base);

/** A value, or in a diff its change. @param {import("./model.mjs").Amount} amount @param {number} column @returns {string} */
export const formatNet = (amount, column) => `${data.runs && net(amount) > 0 ? "+" : ""}${format(net(amount), column)}`;

/** @param {number} part @param {number} whole @returns {string} */
export const percent = (part, whole) => `${(whole ? Math.abs((part * 100) / whole) : 0).toFixed(2)}%`;

/** @param {import("./model.mjs").Amount} amount @returns {string} */
export function relativeChange([base, now]) {
  if (!base || !now) return base ? "gone" : now ? "new" : "";
  return `${now < base ? "-" : "+"}${percent(now - base, base)}`;
}

/** @param {import("./model.mjs").Amount} amount @param {number} whole @param {number} column @returns {string} */
export function describe(amount, whole, column) {
  if (!data.runs) return `${format(amount[1], column)} (${percent(amount[1], whole)})`;
  return `${format(amount[0], column)} → ${format(amount[1], column)} (${relativeChange(amount) || "0"})`;
}

/** @param {import("./model.mjs").Amount} amount @returns {string} */
export const toneOf = (amount) => (!data.runs || !net(amount) ? "" : net(amount) > 0 ? "worse" : "better");

/** @param {string} tag @param {string} className @param {...(string | Node)} children @returns {HTMLElement} */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** `key` finds it again once the page is drawn anew. @param {string} text @param {string} key @param {() => void} action @returns {HTMLElement} */
export function button(text, key, action) {
  const made = element("button", "", text);
  made.dataset.key = key;
  made.addEventListener("click", action);
  return made;
}

/** A cell that also has its exact value. @param {string} text @param {number} value @param {string} className @returns {HTMLElement} */
export function numberCell(text, value, className = "") {
  const made = element("td", className, text);
  made.dataset.value = String(Math.round(value));
  return made;
}

/** What is no regular expression, such as `operator(`, is looked for as it is. @param {string} search @returns {(name: string) => boolean} */
export function matcher(search) {
  try {
    const expression = new RegExp(search);
    return (name) => expression.test(name);
  } catch {
    return (name) => name.includes(search);
  }
}

/** A function's name, without the arguments and the outer scopes that would crowd it out. @param {number} wanted @param {number} room @returns {string} */
export function fitted(wanted, room) {
  if (data.names[wanted].length <= room) return data.names[wanted];
  const parts = data.shortNames[wanted].split("\n");
  return parts.map((_, skipped) => parts.slice(skipped).join("")).find((tail) => tail.length <= room) ?? parts[parts.length - 1];
}

/** The characters that fit into a share of the window. A narrow window has its parts below each other. @param {number} share @returns {number} */
export const roomIn = (share) => (innerWidth * (innerWidth > 800 ? share : 1)) / 7.6;

/** @param {number} wanted @param {number} room @param {string} key @param {() => void} action @returns {HTMLElement} */
export function nameCell(wanted, room, key, action) {
  const name = button(fitted(wanted, room), key, action);
  name.title = data.names[wanted];
  return element("td", "", name);
}
