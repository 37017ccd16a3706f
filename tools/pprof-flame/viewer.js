// Zoom and search in a flame graph, both kept in the URL's fragment. The boxes are in depth-first order, and the first is the root.
"use strict";
(() => {
  /** @typedef {{ group: Element, rect: Element, text: Element, title: string, name: string, x: number, width: number, depth: number }} Box */

  /** @param {string} id @returns {Element} */
  const element = (id) => /** @type {Element} */ (document.getElementById(id));
  /** @param {Element} of @param {string} name @returns {number} */
  const number = (of, name) => Number(of.getAttribute(name));
  const frames = element("frames");
  const [characterWidth, inset] = [number(frames, "fg:character"), number(frames, "fg:inset")];
  const rootY = number(frames.children[0].children[1], "y");

  /** @type {Box[]} */
  const boxes = Array.from(frames.children, (group) => {
    const [rect, text, title] = [group.children[1], group.children[2], group.children[0].textContent ?? ""];
    const name = title.slice(0, title.lastIndexOf(" ("));
    return { group, rect, text, title, name, x: number(rect, "fg:x"), width: number(rect, "fg:w"), depth: Math.abs(number(rect, "y") - rootY) };
  });
  const byGroup = new Map(boxes.map((box) => [box.group, box]));
  let zoomed = boxes[0];
  const highlighted = element("search").getAttribute("fg:pattern") ?? "";
  let pattern = highlighted;

  /** A name loses its arguments, then its outer scopes, and only then its end. @param {Box} box @param {number} room @returns {string} */
  function label(box, room) {
    if (room < 3) return "";
    const parts = (box.rect.getAttribute("fg:parts") ?? "").split("\t");
    const tails = [box.name, ...parts.map((_, skipped) => parts.slice(skipped).join(""))];
    return tails.find((tail) => tail.length <= room) ?? `${Array.from(parts[parts.length - 1]).slice(0, room - 1).join("")}…`;
  }

  /** @param {Box} target @returns {void} */
  function zoom(target) {
    zoomed = target;
    const pixels = document.documentElement.getBoundingClientRect().width * 0.99;
    element("unzoom").classList.toggle("hidden", target === boxes[0]);
    for (const box of boxes) {
      const overlaps = box.x < target.x + target.width && target.x < box.x + box.width;
      const isOuter = box.depth < target.depth;
      box.group.classList.toggle("hidden", !overlaps);
      box.group.classList.toggle("outer", isOuter);
      if (!overlaps) continue;
      const [left, width] = isOuter ? [0, 1] : [(box.x - target.x) / target.width, box.width / target.width];
      box.rect.setAttribute("x", `${left * 100}%`);
      box.rect.setAttribute("width", `${width * 100}%`);
      box.text.setAttribute("x", `${left * 100}%`);
      box.text.textContent = label(box, Math.floor((width * pixels - 2 * inset) / characterWidth));
    }
  }

  /** @returns {void} */
  function mark() {
    /** @type {(name: string) => boolean} */
    let matches = (name) => name.includes(pattern);
    try {
      const expression = new RegExp(pattern);
      matches = (name) => expression.test(name);
    } catch {
      // What is no regular expression, such as `operator(`, is looked for as it is.
    }
    let [matched, end] = [0, 0];
    for (const box of boxes.slice(1)) {
      const isHit = box.group.classList.toggle("hit", pattern !== "" && matches(box.name));
      if (isHit && box.x >= end) [matched, end] = [matched + box.width, box.x + box.width];
    }
    element("matched").textContent = pattern && `Matched: ${((matched * 100) / boxes[0].width).toFixed(1)}%`;
  }

  /** @returns {void} */
  function show() {
    const words = new URLSearchParams(location.hash.slice(1));
    zoom(boxes[Number(words.get("zoom"))] ?? boxes[0]);
    const wanted = words.get("search") ?? highlighted;
    if (wanted === pattern) return;
    pattern = wanted;
    mark();
  }

  /** @param {Box} target @param {string} search @returns {void} */
  function go(target, search = pattern) {
    const words = new URLSearchParams(target === boxes[0] ? {} : { zoom: String(boxes.indexOf(target)) });
    if (search !== highlighted) words.set("search", search);
    const position = scrollY;
    location.hash = String(words);
    show();
    scrollTo(0, position);
  }

  /** @returns {void} */
  const search = () => go(zoomed, prompt("Mark the functions that match this regular expression, or none if it is empty:", pattern) ?? pattern);

  /** @param {Event} event @returns {Box | undefined} */
  const boxOf = (event) => byGroup.get(/** @type {Element} */ (/** @type {Element} */ (event.target).closest("g")));
  frames.addEventListener("click", (event) => go(boxOf(event) ?? zoomed));
  frames.addEventListener("mouseover", (event) => (element("details").textContent = boxOf(event)?.title ?? ""));
  element("unzoom").addEventListener("click", () => go(boxes[0]));
  element("search").addEventListener("click", search);
  addEventListener("resize", () => zoom(zoomed));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") go(boxes[0]);
    if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      search();
    }
  });
  addEventListener("hashchange", show);
  // A deep graph opens on its roots, and the heading stays in the window, above the boxes.
  document.documentElement.append(element("bar"));
  addEventListener("scroll", () => element("bar").setAttribute("transform", `translate(0 ${scrollY})`));
  show();
  addEventListener("load", () => scrollTo(0, number(zoomed.rect, "y") + (rootY > 100 ? 60 - innerHeight : -100)));
})();
