// Builds a MoonBit program with the package of spans, by a compiler from npm.
//
//     node build.cjs PREFIX TARGET MAIN.mbt OUTPUT [strip]
//
// PREFIX is where npm has installed the compiler. Compiled packages of core are kept there.
// For native, which that compiler cannot link, the output is the compiled main package.
"use strict";
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");
const { Worker, isMainThread, workerData } = require("node:worker_threads");
const { packagesOf } = require("./core.cjs");

const SPANS = path.join(__dirname, "../../common/spans/moonbit");

/** A function that calls a fresh compiler, which keeps state from one package to the next. */
function compilerIn(folder) {
  const [direct, worker] = ["moonc-web.cjs", "moonc-worker.js"].map((it) => path.join(folder, it));
  const isDirect = fs.existsSync(direct);
  const start = vm.compileFunction(fs.readFileSync(isDirect ? direct : worker, "utf8"), ["require", "module", "exports"]);
  return (method, params) => new Promise((resolve, reject) => {
    const module = { exports: {} };
    let listener;
    globalThis.addEventListener = (_, given) => (listener = given);
    globalThis.postMessage = (it) => (it.type === "RAW" ? resolve(it.value) : reject(new Error(JSON.stringify(it.value))));
    start(require, module, module.exports);
    process.removeAllListeners("uncaughtException");
    if (isDirect) return resolve(module.exports[method](params));
    listener({ data: { id: "0", type: "APPLY", path: [method], argumentList: [{ type: "RAW", value: params }] } });
  });
}

async function build([prefix, target, main, output, mode]) {
  const installed = path.join(prefix, "node_modules/@moonbit");
  const call = compilerIn(path.join(installed, "moonc-worker"));
  const core = packagesOf(fs.readFileSync(path.join(installed, "moonpad-monaco/dist/moonpad-monaco.js"), "utf8"), target);
  const cache = path.join(prefix, "compiled", target);
  fs.mkdirSync(cache, { recursive: true });
  const compile = async (pkg, params) => {
    const defaults = { miFiles: [], indirectImportMiFiles: [], stdMiFiles: [], isMain: false, noOpt: false };
    const settings = { pkg, pkgSources: [`${pkg}:${pkg}`], target, errorFormat: "human", enableValueTracing: false };
    const result = await call("buildPackage", { ...defaults, ...settings, ...params });
    if (!result.core) throw new Error(`${pkg}:\n${result.diagnostics.filter((it) => !/\] Warning/.test(it)).join("\n")}`);
    return result;
  };

  const built = new Map();
  const interfaceOf = (name, alias = name) => [`/lib/core/${name}:${alias}`, built.get(name).mi];
  const need = async (name, waiting) => {
    if (built.has(name)) return;
    if (waiting.includes(name)) throw new Error(`these import each other: ${waiting}`);
    const stored = (kind) => path.join(cache, `${name.replaceAll("/", ".")}.${kind}`);
    const known = fs.existsSync(stored("json")) && JSON.parse(fs.readFileSync(stored("json"), "utf8"));
    const { files, imports } = known ? { imports: known } : core.get(name)();
    while (!built.has(name)) {
      for (const [other] of imports) await need(other, [...waiting, name]);
      if (known) {
        built.set(name, { mi: fs.readFileSync(stored("mi")), core: fs.readFileSync(stored("core")) });
        break;
      }
      const indirect = [...built.keys()].filter((it) => !imports.some(([other]) => other === it));
      const miFiles = [...imports.map((it) => interfaceOf(...it)), ...indirect.map((it) => interfaceOf(it, `indirect/${it}`))];
      try {
        const result = await compile(`moonbitlang/core/${name}`, { mbtFiles: files, miFiles });
        for (const [kind, bytes] of [["mi", result.mi], ["core", result.core], ["json", JSON.stringify(imports)]]) {
          fs.writeFileSync(stored(process.pid), bytes);
          fs.renameSync(stored(process.pid), stored(kind));
        }
        built.set(name, result);
      } catch (error) {
        // A package whose methods are called is not named in the code, but it is in the error.
        const named = [...error.message.matchAll(/package moonbitlang\/core\/(\S+) is not imported/g)].map((it) => it[1]);
        if (error.message.includes("Type Error does not implement")) named.push("error");
        const missing = [...new Set(named)].filter((it) => !imports.some(([other]) => other === it));
        if (missing.length === 0) throw error;
        imports.push(...missing.map((it) => [it, it]));
      }
    }
  };
  for (const name of ["prelude", "bench", "array", "int", "int64", "uint64", "double", "option"]) {
    if (core.has(name)) await need(name, []);
  }

  const read = (file) => [path.basename(file), fs.readFileSync(file, "utf8")];
  const stdMiFiles = [...built.keys()].map((it) => interfaceOf(it));
  const sources = fs.readdirSync(SPANS).filter((it) => it.endsWith(".mbt"));
  const spans = await compile("profpipe/spans", { mbtFiles: sources.map((it) => read(path.join(SPANS, it))), stdMiFiles });
  const app = await compile("bench/app", { mbtFiles: [read(main)], miFiles: [["/spans:spans", spans.mi]], stdMiFiles, isMain: true });
  if (target === "native") return fs.writeFileSync(output, app.core);
  const linked = await call("linkCore", {
    coreFiles: [...built.values(), spans, app].map((it) => it.core),
    main: "bench/app", pkgSources: [], target, exportedFunctions: [], outputFormat: "wasm", testMode: false,
    stopOnMain: false, debug: mode !== "strip", noOpt: false, sourceMap: false, sources: {},
  });
  fs.writeFileSync(output, linked.result);
}

if (isMainThread) {
  // The compiler needs a deeper stack than a main thread has. It prints what it also returns.
  new Worker(__filename, { workerData: process.argv.slice(2), resourceLimits: { stackSizeMb: 256 }, stderr: true }).on("error", (error) => {
    console.error(error.message ?? error);
    process.exitCode = 1;
  });
} else {
  build(workerData);
}
