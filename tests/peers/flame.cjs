// Opens a flame graph, uses it as a person would, and prints what was seen.
const { execSync } = require("node:child_process");
const { resolve } = require("node:path");
const { chromium } = require("playwright-core");

(async () => {
  const executablePath = execSync("command -v chromium").toString().trim();
  const browser = await chromium.launch({ executablePath });
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("dialog", (dialog) => dialog.accept("^lex"));
  await page.goto(`file://${resolve(process.argv[2])}`);

  const frame = (name) => page.locator(`xpath=//*[local-name()="title"][starts-with(., '${name}')]/..`);
  const width = async () => Math.round(parseFloat(await frame("lex").locator("rect").getAttribute("width")));
  const scripts = await page.locator("script").count();
  const label = (await frame("<script>").locator("text").textContent()).trim();
  const { y } = await frame("main").boundingBox();
  const showsRoot = y > 0 && y < page.viewportSize().height;
  const before = await width();
  await page.locator("#search").click();
  await frame("parse").click();
  await page.reload();
  const zoomed = await width();
  const matched = await page.locator("#matched").textContent();
  await page.locator("#unzoom").click();
  const reset = await width();
  console.log(JSON.stringify({ errors, scripts, label, showsRoot, before, matched, zoomed, reset }));
  await browser.close();
})();
