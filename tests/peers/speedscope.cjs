// Opens a file in speedscope, and prints the rows of its sandwich view.
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

(async () => {
  const executablePath = execSync("command -v chromium").toString().trim();
  const browser = await chromium.launch({ executablePath, args: ["--enable-unsafe-swiftshader"] });
  const page = await browser.newPage();
  await page.goto(`file://${require.resolve("speedscope/dist/release/index.html")}`);
  await page.locator("input[type=file]").first().setInputFiles(process.argv[2]);
  await page.getByText("Sandwich").click();
  await page.locator("tr:has(td)").first().waitFor();
  const cells = (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" | "));
  console.log((await page.locator("tr:has(td)").evaluateAll(cells)).join("\n"));
  await browser.close();
})();
