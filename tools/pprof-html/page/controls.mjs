// The heading, the menus, the strip of time, and the filters that are on.
import { barCount, byId, data } from "./data.mjs";
import { isFiltered } from "./model.mjs";
import { go, labelText, readState } from "./state.mjs";
import { button, describe, element, format } from "./text.mjs";

/** A key has at most this many values in the menu, the heaviest ones. */
const MOST_LABEL_VALUES = 200;

/** @param {string} id @returns {HTMLInputElement} */
const input = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {number} bars @returns {string} */
const moment = (bars) => `${Number(((bars * data.bar) / 1e9).toPrecision(6))}s`;

/** Keys with few values come first, since those are threads and the like. @returns {HTMLElement[]} */
function labelGroups() {
  const [bySet, weights] = [new Float64Array(data.labelSets.length), new Float64Array(data.labels.length)];
  data.values[data.defaultColumn].forEach((value, at) => (bySet[data.keys[1][at]] += Math.abs(value)));
  data.labelSets.forEach((set, at) => set.forEach((label) => (weights[label] += bySet[at])));
  /** @type {Map<string, number[]>} */
  const byKey = new Map(data.labels.map(([key]) => [key, []]));
  data.labels.forEach(([key, , selector], label) => selector && byKey.get(key)?.push(label));
  return [...byKey].sort((a, b) => a[1].length - b[1].length).map(([key, labels]) => {
    const heaviest = labels.sort((a, b) => weights[b] - weights[a]).slice(0, MOST_LABEL_VALUES);
    const group = element("optgroup", "", ...heaviest.map((label) => new Option(data.labels[label][1], String(label))));
    group.setAttribute("label", key);
    return group;
  });
}

/** @returns {void} */
function followDrags() {
  const strip = byId("strip");
  const barAt = (/** @type {PointerEvent} */ event) => {
    const { left, width } = strip.getBoundingClientRect();
    return Math.max(0, Math.min(barCount - 1, Math.floor(((event.clientX - left) * barCount) / width)));
  };
  let first = 0;
  strip.addEventListener("pointerdown", (event) => {
    strip.setPointerCapture(event.pointerId);
    first = barAt(event);
    go({ phase: [first, first + 1] });
  });
  strip.addEventListener("pointermove", (event) => {
    if (strip.hasPointerCapture(event.pointerId)) go({ phase: [Math.min(first, barAt(event)), Math.max(first, barAt(event)) + 1] }, "amend");
  });
  for (const id of ["from", "to"]) {
    input(id).max = String(barCount - Number(id === "from"));
    input(id).addEventListener("input", () => {
      const [from, to] = [Number(input("from").value), Number(input("to").value)];
      go({ phase: id === "from" ? [from, Math.max(to, from + 1)] : [Math.min(from, to - 1), to] }, readState().phase ? "amend" : "step");
    });
  }
}

/** @returns {void} */
export function setUpControls() {
  document.title = byId("title").textContent = data.title;
  byId("marks").append(...data.marks.map((mark) => element("div", "", mark)));
  byId("show-ranking").addEventListener("click", () => go({ view: "ranking" }));
  byId("show-flame").addEventListener("click", () => go({ view: "flame" }));
  byId("invert").addEventListener("click", () => go({ inverted: !readState().inverted, zoom: [] }));
  byId("column").append(...data.columns.map((it, at) => new Option(it.name, String(at))));
  byId("column").addEventListener("change", () => go({ column: Number(input("column").value) }));
  byId("label").append(new Option("Keep a label…", ""), ...labelGroups());
  byId("label").addEventListener("change", () => {
    const label = Number(input("label").value);
    const others = readState().labels.filter((it) => data.labels[it][0] !== data.labels[label][0]);
    go({ labels: input("label").value ? [...others, label] : [] });
  });
  byId("search").addEventListener("input", () => go({ search: input("search").value }, readState().search ? "amend" : "step"));
  [byId("column").hidden, byId("label").hidden, byId("time").hidden] = [data.columns.length < 2, !data.labels.length, barCount < 2];
  followDrags();
}

/** @param {import("./state.mjs").State} state @returns {HTMLElement[]} */
function filterButtons(state) {
  const lists = /** @type {const} */ (["focus", "ignore", "labels"]).flatMap((list) =>
    state[list].map((item) => {
      const text = list === "labels" ? labelText(item) : `${list} ${data.names[item]}`;
      return button(`✕ ${text}`, "filter", () => go({ [list]: state[list].filter((it) => it !== item) }));
    }),
  );
  return state.phase ? [...lists, button(`✕ ${state.phase.map(moment).join(" to ")}`, "filter", () => go({ phase: undefined }))] : lists;
}

/** @param {import("./state.mjs").State} state @param {import("./model.mjs").Sums} sums @returns {void} */
export function drawControls(state, sums) {
  const { name, heading, noise } = data.columns[state.column];
  const total = data.runs ? describe(sums.total, 0, state.column) : format(sums.total[1], state.column);
  const untested = Object.keys(noise[0]).length ? "; the command below tells what of that is noise" : "";
  const lines = isFiltered(state) ? [`${name}: ${total} in the samples that are kept${untested}`] : heading;
  byId("heading").replaceChildren(...lines.map((line) => element("div", "", line)));
  byId("heading").dataset.value = String(Math.round(sums.total[1]) - Math.round(sums.total[0]));
  for (const view of ["ranking", "flame"]) byId(`show-${view}`).ariaPressed = String(state.view === view);
  [byId("invert").ariaPressed, byId("invert").hidden] = [String(state.inverted), state.view !== "flame"];
  [input("column").value, input("label").value] = [String(state.column), String(state.labels[state.labels.length - 1] ?? "")];
  if (input("search").value !== state.search) input("search").value = state.search;
  byId("filters").replaceChildren(...filterButtons(state));
  const [[from, to], bars] = [state.phase ?? [0, barCount], [...sums.bars.subarray(1)]];
  [input("from").value, input("to").value] = [String(from), String(to)];
  [input("from").ariaValueText, input("to").ariaValueText] = [moment(from), moment(to)];
  const highest = Math.max(...bars.map(Math.abs), 1);
  const bar = (/** @type {number} */ value, /** @type {number} */ at) => {
    const made = element("div", at >= from && at < to ? "" : "outside");
    made.style.height = `${(Math.abs(value) * 100) / highest}%`;
    return made;
  };
  byId("strip").replaceChildren(...bars.map(bar));
}
