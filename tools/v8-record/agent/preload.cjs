// Node loads this before the program, in every process and worker thread, since NODE_OPTIONS names
// it. It must never fail: the Node may be too old, or the recording may be over. The recorder
// reports a process that left no records.
"use strict";
try {
  // Deno and Bun read NODE_OPTIONS too, and Deno would ask the user for permissions.
  if (!process.versions.deno && !process.versions.bun) require("./agent.cjs");
} catch {
  // The program runs unrecorded.
}
for (const file of Object.keys(require.cache)) {
  if (file.startsWith(__dirname) && file !== __filename) delete require.cache[file];
}
