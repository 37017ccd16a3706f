// Records a .cpuprofile with Node, or a trace with Chromium, of at least 100 MB or MEGABYTES.
// Usage: node record-large.cjs cpuprofile|trace FILE [MEGABYTES]
const { execSync } = require("node:child_process");
const fs = require("node:fs");

const [kind, file, megabytes = "100"] = process.argv.slice(2);
const BYTES = Number(megabytes) << 20;

// Like a compiler's, its call tree is wide and deep.
const stages = Array.from({ length: 300 }, (_, n) => `function visitNode${n}(depth, seed) {
  if (depth === 0) { let sum = 0; for (let i = 0; i < 3000; i++) sum += Math.sqrt(i ^ seed); return sum; }
  const next = depth > 12 ? ${n} * 7 + (seed >> depth & 1) : ${n} * 7 + (seed >> depth) % 3;
  return stages[next % 300](depth - 1, seed) + 1;
}`);
const program = `const stages = [${stages}]; let seed = 1;
globalThis.work = (ms) => { for (const end = Date.now() + ms; Date.now() < end; ) stages[0](24, seed = seed * 48271 % 2147483647); };
//# sourceURL=file:///srv/app/dist/compiler.js`;

async function cpuprofile(seconds) {
  const session = new (require("node:inspector/promises").Session)();
  session.connect();
  await session.post("Profiler.enable");
  await session.post("Profiler.setSamplingInterval", { interval: 100 });
  await session.post("Profiler.start");
  require("node:vm").runInNewContext(`${program}\nwork(${seconds * 1000})`);
  fs.writeFileSync(file, JSON.stringify((await session.post("Profiler.stop")).profile));
}

async function trace(seconds) {
  const executablePath = execSync("command -v chromium").toString().trim();
  const args = ["--disable-background-networking", "--disable-component-update"];
  const browser = await require("playwright-core").chromium.launch({ executablePath, args });
  const page = await browser.newPage();
  await page.addScriptTag({ content: program });
  const categories = ["devtools.timeline", "toplevel", "v8.execute", "disabled-by-default-v8.cpu_profiler"];
  await browser.startTracing(page, { path: file, categories });
  await page.evaluate(`(async () => {
    for (const end = Date.now() + ${seconds * 1000}; Date.now() < end; ) {
      for (let i = 0; i < 10; i++) { document.body.textContent = i + " " + Date.now(); document.body.offsetWidth; }
      work(2);
      await scheduler.yield();
    }
  })()`);
  await browser.stopTracing();
  await browser.close();
}

(async () => {
  for (let seconds = 5; ; seconds *= (1.1 * BYTES) / fs.statSync(file).size) {
    await { cpuprofile, trace }[kind](seconds);
    if (fs.statSync(file).size >= BYTES) break;
  }
})();
