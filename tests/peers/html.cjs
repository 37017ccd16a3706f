// Opens a page of pprof-html, takes the steps that the arguments name, and prints what each one shows.
// A step is `key=K`, `click=SELECTOR`, `choose=SELECTOR=TEXT`, `type=TEXT`, `back` or `reload`.
const { execSync } = require("node:child_process");
const { resolve } = require("node:path");
const { chromium } = require("playwright-core");

const seen = () => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const rows = (table) => all(`${table} tbody tr`).map((row) => [row.querySelector("button").title, all("[data-value]", row).map((it) => Number(it.dataset.value))]);
  const text = (selector) => document.querySelector(selector)?.textContent;
  return {
    total: Number(document.querySelector("#heading").dataset.value),
    rows: rows("#view"),
    callers: rows(".callers"),
    callees: rows(".callees"),
    boxes: all("#flame button").map((it) => [it.title.split("\n")[0], parseInt(it.style.top) / 18, Number(it.dataset.value)]),
    verdicts: all("#view tbody tr").map((row) => row.lastChild.previousSibling.textContent),
    chosen: text("h2"),
    marks: text("#marks"),
    pipeline: text("#pipeline"),
    overflows: document.documentElement.scrollWidth > innerWidth,
  };
};

(async () => {
  const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
  const page = await browser.newPage({ viewport: { width: Number(process.env.WIDTH ?? 1280), height: 800 } });
  const [url, faults, views] = [`file://${resolve(process.argv[2])}`, [], []];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || request.url().startsWith("blob:") || faults.push(request.url()));
  const steps = {
    open: () => page.goto(url),
    key: (key) => page.keyboard.press(key),
    type: (text) => page.keyboard.type(text),
    click: (...selector) => page.locator(selector.join("=")).first().click(),
    choose: (selector, label) => page.selectOption(selector, { label }),
    back: () => page.goBack(),
    reload: () => page.reload(),
  };
  for (const [step, ...words] of ["open", ...process.argv.slice(3)].map((it) => it.split("="))) {
    await steps[step](...words);
    while (!faults.length && !(await page.evaluate(() => document.body.dataset.shown === location.hash)));
    views.push(await page.evaluate(seen));
  }
  console.log(JSON.stringify({ faults, views }));
  await browser.close();
})();
