// Draws the view that the URL names, and takes the keys.
import { drawControls, setUpControls } from "./controls.mjs";
import { byId } from "./data.mjs";
import { drawDetails, filterChosen } from "./details.mjs";
import { drawFlame } from "./flame.mjs";
import { sumsOf } from "./model.mjs";
import { pipeline } from "./pipeline.mjs";
import { drawRanking, ranked } from "./ranking.mjs";
import { go, readState } from "./state.mjs";

/** Where the keyboard enters the view. */
const ENTRANCES = ["#zoomed", "tr.chosen button", "td button"];
let shown = readState();

/** The first that is there gets the focus. @param {string[]} selectors @returns {void} */
function focusOn(selectors) {
  const found = selectors.map((it) => document.querySelector(it)).find(Boolean);
  if (found instanceof HTMLElement) found.focus({ preventScroll: true });
}

/** @returns {void} */
function draw() {
  const [before, asked] = [shown, readState()];
  const sums = sumsOf(asked);
  const rows = ranked(asked, sums);
  const state = (shown = { ...asked, chosen: asked.chosen ?? rows[0] });
  const focused = document.activeElement instanceof HTMLElement ? document.activeElement.dataset.key : undefined;
  const [view, isFlame] = [byId("view"), state.view === "flame"];
  const scrolled = state.view === before.view && state.sort === before.sort && state.inverted === before.inverted ? view.scrollTop : 0;
  view.parentElement?.classList.toggle("wide", isFlame);
  const contents = isFlame ? drawFlame(state, sums) : drawRanking(state, sums, rows);
  drawControls(state, sums);
  view.replaceChildren(...contents);
  byId("details").replaceChildren(...drawDetails(state, sums));
  const flags = isFlame ? ["--icicle", ...(state.inverted ? ["--reverse"] : [])] : state.sort === "cum" ? ["--sort", "cum"] : [];
  byId("pipeline").textContent = pipeline(state, [isFlame ? "pprof-flame" : "pprof-top", ...flags]);
  // The page is laid out here, so all changes come first.
  view.scrollTop = scrolled;
  if (focused) focusOn([`[data-key="${focused}"]`, ...ENTRANCES]);
  document.body.dataset.shown = location.hash;
}

/** @type {Record<string, () => void>} */
const KEYS = {
  1: () => go({ view: "ranking" }),
  2: () => go({ view: "flame" }),
  s: () => go({ sort: shown.sort === "flat" ? "cum" : "flat" }),
  v: () => go({ view: "flame", inverted: !shown.inverted, zoom: [] }),
  f: () => filterChosen(shown, "focus"),
  i: () => filterChosen(shown, "ignore"),
  "/": () => byId("search").focus(),
  Escape: () => go({ zoom: [] }),
};

addEventListener("keydown", (event) => {
  const leavesSearch = event.target === byId("search") && ["Enter", "Escape"].includes(event.key);
  if (leavesSearch || (event.target === document.body && event.key.startsWith("Arrow") && !event.altKey)) {
    event.preventDefault();
    return focusOn(ENTRANCES);
  }
  const isTyping = event.target instanceof HTMLSelectElement || event.target === byId("search");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("hashchange", draw);
addEventListener("resize", draw);
setUpControls();
draw();
(document.querySelector("#zoomed") ?? document.querySelector("tr.chosen"))?.scrollIntoView({ block: "nearest" });
