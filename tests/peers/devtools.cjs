// Parses a trace with the engine of DevTools, and prints the self nanoseconds of each name.
const assert = require("node:assert");

(async () => {
  await import(require.resolve("@paulirish/trace_engine/analyze-trace.mjs"));
  const { TraceModel } = await import(require.resolve("@paulirish/trace_engine"));
  const { traceEvents } = JSON.parse(require("node:fs").readFileSync(process.argv[2]));
  const model = TraceModel.Model.createWithAllHandlers();
  await model.parse(traceEvents);
  const nodes = [...model.parsedTrace().data.Renderer.entryToNode.values()];
  assert.equal(nodes.length, traceEvents.filter((event) => event.ph === "X").length);
  const own = Object.create(null);
  for (const node of nodes) own[node.entry.name] = (own[node.entry.name] ?? 0) + Math.round(node.selfTime * 1000);
  console.log(JSON.stringify(Object.fromEntries(Object.entries(own).filter(([, nanos]) => nanos > 0))));
})();
