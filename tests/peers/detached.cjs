// Writes a heap snapshot of a page that keeps 40 removed lists of 5 items, and prints how many
// nodes of each kind Chromium itself finds in detached trees.
const { execSync } = require("node:child_process");
const { writeFileSync } = require("node:fs");
const { chromium } = require("playwright-core");

(async () => {
  const executablePath = execSync("command -v chromium").toString().trim();
  const browser = await chromium.launch({ executablePath });
  const page = await browser.newPage();
  await page.setContent(`<ul><li>stays</li></ul><script>
    window.closedMenus = [];
    for (let count = 0; count < 40; count++) {
      const menu = document.body.appendChild(document.createElement("ul"));
      menu.innerHTML = "<li></li>".repeat(5);
      menu.remove();
      closedMenus.push(menu);
    }</script>`);
  const session = await page.context().newCDPSession(page);
  const chunks = [];
  session.on("HeapProfiler.addHeapSnapshotChunk", ({ chunk }) => chunks.push(chunk));
  await session.send("HeapProfiler.takeHeapSnapshot");
  writeFileSync(process.argv[2], chunks.join(""));

  const counts = {};
  const count = (node) => {
    const name = `<${node.localName}>`;
    counts[name] = (counts[name] ?? 0) + 1;
    node.children?.forEach(count);
  };
  await session.send("DOM.enable");
  const { detachedNodes } = await session.send("DOM.getDetachedDomNodes");
  detachedNodes.forEach(({ treeNode }) => count(treeNode));
  console.log(JSON.stringify(counts));
  await browser.close();
})();
