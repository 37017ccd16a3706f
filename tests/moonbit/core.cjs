// The packages of MoonBit's core library, from the sources inside the npm package of its playground.
"use strict";
const path = require("node:path");

/** The endings of the files that are for some backends only, the longest first. */
const ENDINGS = {
  _non_native_or_js: ["wasm", "wasm-gc"],
  _js_wasm: ["js", "wasm", "wasm-gc"],
  bigint_default: ["wasm", "wasm-gc", "native"],
  _wide: [],
  assert_debug: [],
  stringbuilder_buffer: ["wasm", "wasm-gc", "native"],
  stringbuilder_concat: ["js"],
  _nonjs: ["wasm", "wasm-gc", "native"],
  _native: ["native"],
  _wasm: ["wasm", "wasm-gc"],
  _js: ["js"],
};
const BACKENDS = { wasm: "Wasm", "wasm-gc": "WasmGC", js: "Js", native: "Native" };

/** Each file is a variable with base64, and then an entry of a table. */
function unpack(bundle) {
  const blobs = new Map([...bundle.matchAll(/ ([\w$]+) = [\w$]+\("([A-Za-z0-9+/=]*)"\)/g)].map((it) => [it[1], it[2]]));
  const entries = [...bundle.matchAll(/\["\/lib\/core\/([^"]+)"\] = ([\w$]+);/g)];
  return new Map(entries.map((it) => [it[1], () => Buffer.from(blobs.get(it[2]), "base64").toString()]));
}

function listed(files, target) {
  const short = (name) => name.replace(/^.*?(moonbitlang|lib)\/core\//, "");
  const isWanted = ([, it]) => it.backend.includes(BACKENDS[target]) && it.optlevel.includes("Release");
  const describe = (it) => ({
    files: Object.entries(it.files).filter(isWanted).map(([uri]) => [path.basename(uri), files.get(short(uri))()]),
    imports: it.deps.map((dep) => [short(dep.path), dep.alias]),
  });
  const { packages } = JSON.parse(files.get("_build/packages.json")());
  return new Map(packages.map((it) => [it.rel, () => describe(it)]));
}

/** Newer bundles have no manifests, so backends are read from the files' names, and imports from their code. */
function inferred(files, target) {
  const sources = [...files.keys()].filter((it) => it.endsWith(".mbt") && !/_(wb)?test\.mbt$/.test(it));
  const names = [...new Set(sources.map((it) => path.dirname(it)))];
  const isWanted = (file) => {
    const stem = file.slice(0, -".mbt".length);
    const ending = Object.keys(ENDINGS).find((it) => stem.endsWith(it));
    const isReplaced = ([other, targets]) => files.has(`${stem}${other}.mbt`) && targets.includes(target);
    const hasVariants = files.has(`${stem}_wasm.mbt`) && !files.has(`${stem}_native.mbt`);
    return ending ? ENDINGS[ending].includes(target) : !(hasVariants && Object.entries(ENDINGS).some(isReplaced));
  };
  const withoutTests = (text) => text.replace(/^(#.*\n)*test\b.*\{\n[^]*?^\}$/gm, "");
  const describe = (name) => {
    const own = sources.filter((it) => path.dirname(it) === name && isWanted(it));
    const texts = own.map((it) => [path.basename(it), withoutTests(files.get(it)())]);
    const code = texts.map((it) => it[1].replace(/#\|.*|\/\/.*|^#\w+\(.*/gm, "")).join("\n");
    const aliases = new Set([...code.matchAll(/(?<!["`])@([a-z][\w/]*)[. ]/g)].map((it) => it[1]));
    const find = (alias) => {
      const all = names.filter((it) => it === alias || it.endsWith(`/${alias === "re" ? "regex_engine" : alias}`));
      return all.find((it) => it.startsWith(`${name.split("/")[0]}/`)) ?? all.find((it) => it === alias) ?? all[0];
    };
    const implied = { abort: [], builtin: ["abort"] }[name] ?? ["builtin"];
    const imports = [...new Set([...implied, ...(name === "builtin" ? [] : aliases)])].map((it) => [find(it), it]);
    return { files: texts, imports: imports.filter(([found]) => found && found !== name) };
  };
  return new Map(names.map((name) => [name, () => describe(name)]));
}

/** For each package's name, a function that gives its files for `target` and its imports with their aliases. */
function packagesOf(bundle, target) {
  const files = unpack(bundle);
  return (files.has("_build/packages.json") ? listed : inferred)(files, target);
}

module.exports = { packagesOf };
