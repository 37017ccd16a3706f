// What is shown. It lives in the URL's fragment alone, so Back works and a link opens on the same view.
import { barCount, data, functionByName } from "./data.mjs";

/**
 * Functions and labels are indices here, and text in the URL.
 * @typedef {object} State
 * @property {"ranking" | "flame"} view
 * @property {number} column
 * @property {"flat" | "cum" | "name"} sort
 * @property {boolean} inverted
 * @property {number | undefined} chosen
 * @property {number[]} focus
 * @property {number[]} ignore
 * @property {number[]} zoom
 * @property {number[]} labels
 * @property {[number, number] | undefined} phase The bars before it, and those up to its end.
 * @property {string} search
 */

/** @param {number} label @returns {string} */
export const labelText = (label) => `${data.labels[label][0]}=${data.labels[label][1]}`;

/** @returns {State} */
export function readState() {
  const words = new URLSearchParams(location.hash.slice(1));
  /** @param {string} key @returns {number[]} */
  const functions = (key) => words.getAll(key).flatMap((name) => functionByName.get(name) ?? []);
  const column = data.columns.findIndex((it) => it.name === words.get("column"));
  const [from, to] = ["from", "to"].map((key) => Math.round(Number(words.get(key)) / data.bar));
  const [sort, labels] = [words.get("sort"), new Set(words.getAll("label"))];
  return {
    view: words.get("view") === "flame" ? "flame" : "ranking",
    column: column < 0 ? data.defaultColumn : column,
    sort: sort === "cum" || sort === "name" ? sort : "flat",
    inverted: words.has("inverted"),
    chosen: functions("function")[0],
    focus: functions("focus"),
    ignore: functions("ignore"),
    zoom: functions("zoom"),
    labels: labels.size ? data.labels.flatMap((_, label) => (labels.has(labelText(label)) ? label : [])) : [],
    phase: from >= 0 && from < to && to - from < barCount ? [from, to] : undefined,
    search: words.get("search") ?? "",
  };
}

/** @param {State} state @returns {string} */
function fragmentOf(state) {
  /** @param {string} key @param {number[]} functions @returns {string[][]} */
  const named = (key, functions) => functions.map((it) => [key, data.names[it]]);
  const words = [
    state.view === "flame" ? [["view", "flame"]] : [],
    state.column === data.defaultColumn ? [] : [["column", data.columns[state.column].name]],
    state.sort === "flat" ? [] : [["sort", state.sort]],
    state.inverted ? [["inverted", ""]] : [],
    named("function", state.chosen === undefined ? [] : [state.chosen]),
    named("focus", state.focus),
    named("ignore", state.ignore),
    named("zoom", state.zoom),
    state.labels.map((label) => ["label", labelText(label)]),
    (state.phase ?? []).map((bars, end) => [end ? "to" : "from", String(bars * data.bar)]),
    state.search ? [["search", state.search]] : [],
  ];
  return `#${new URLSearchParams(words.flat())}`;
}

/**
 * Shows another view. Typing and dragging amend the last step, so that Back skips them.
 * @param {Partial<State>} changes @param {"step" | "amend"} how @returns {void}
 */
export function go(changes, how = "step") {
  const fragment = fragmentOf({ ...readState(), ...changes });
  if (how === "step") location.hash = fragment;
  else location.replace(fragment);
}
