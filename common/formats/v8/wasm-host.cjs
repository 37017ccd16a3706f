// Runs a WebAssembly module under Node, with WASI, the imports that MoonBit's moonrun supplies, and
// AssemblyScript's.
// Usage: node wasm-host.cjs [--dir=DIR[::AS] | --env=NAME[=VALUE]]... MODULE [ARGS...]
// As under wasm-sample, the module gets only the folders and the variables that those flags grant.
"use strict";
const fs = require("node:fs");
const paths = require("node:path");

const CANNOT_RUN = 126;
const TRAPPED = 134;
const END_OF_STRINGS = "ffi_end_of_/string_array";
const FLUSH_UNITS = 8192;
const argv = process.argv.slice(2);
/** Each granted folder, by the path that the module knows it by. @type {Map<string, string>} */
const folders = new Map();
/** @type {Map<string, string>} */
const variables = new Map();
for (let flag; (flag = /^--dir=(.*?)(?:::(.*))?$|^--env=(.*?)(?:=(.*))?$/s.exec(argv[0])); argv.shift()) {
  const [, folder, knownAs = folder, name, value = process.env[name]] = flag;
  if (folder !== undefined) folders.set(knownAs, folder);
  else if (value !== undefined) variables.set(name, value);
}

/** @typedef {Record<string, Function | object>} Namespace */
/** @typedef {{ items: ArrayLike<number | string>, next: number }} Cursor */

/** The UTF-16 units that wait to be written, by descriptor. @type {Record<1 | 2, number[]>} */
const pending = { 1: [], 2: [] };

/** @param {number[]} units @returns {string} */
const textOf = (units) => Buffer.from(Uint16Array.from(units).buffer).toString("utf16le");

/** @param {1 | 2} fd @returns {void} */
function flush(fd) {
  let bytes = Buffer.from(textOf(pending[fd].splice(0)));
  while (bytes.length > 0) {
    try {
      bytes = bytes.subarray(fs.writeSync(fd, bytes));
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
    }
  }
}

/** @param {1 | 2} fd @param {number} code A UTF-16 unit or a code point. @returns {void} */
function write(fd, code) {
  const units = pending[fd];
  if (code > 0xffff) units.push(0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
  else units.push(code);
  if (code === 10 || (units.length > FLUSH_UNITS && (code & 0xfc00) !== 0xd800)) flush(fd);
}

/** @returns {number} The next code point of standard input, or -1. */
function readChar() {
  const bytes = Buffer.alloc(4);
  if (fs.readSync(0, bytes, 0, 1, null) === 0) return -1;
  const length = Math.min(4, Math.max(1, Math.clz32(~bytes[0] << 24)));
  for (let at = 1; at < length; at++) fs.readSync(0, bytes, at, 1, null);
  return bytes.toString().codePointAt(0) ?? -1;
}

/** @param {string} path @returns {string[]} Its parts, of which the first is empty if it is absolute. */
const partsOf = (path) => path.split("/").filter((part, at) => part !== "." && (part !== "" || at === 0));

/** `path` without links, although its last parts need not exist. @param {string} path @returns {string} */
function realPath(path) {
  if (fs.lstatSync(path, { throwIfNoEntry: false })) return fs.realpathSync.native(path);
  return paths.join(realPath(paths.dirname(path)), paths.basename(path));
}

/** Our path for the module's, within the innermost granted folder. @param {string} path @returns {string} */
function granted(path) {
  const parts = partsOf(path);
  const holds = (/** @type {string[]} */ start) => start.every((part, at) => part === parts[at]) && parts[start.length] !== "";
  const grants = [...folders].map(([knownAs, folder]) => ({ start: partsOf(knownAs), folder }));
  const grant = grants.find(({ start }) => holds(start) && !grants.some((other) => other.start.length > start.length && holds(other.start)));
  const ours = grant && [grant.folder, ...parts.slice(grant.start.length)].join("/");
  if (!ours || partsOf(paths.relative(realPath(grant.folder), realPath(ours)))[0] === "..") throw new Error("no --dir grants this path");
  return ours;
}

/** @param {string} path @returns {fs.Stats | undefined} */
function statusIfGranted(path) {
  try {
    return fs.statSync(granted(path));
  } catch {
    return undefined;
  }
}

/** @returns {Namespace} Strings, byte arrays, the environment and files. */
function files() {
  /** @type {{ content: Uint8Array, names: string[], error: string }} */
  const last = { content: new Uint8Array(), names: [], error: "" };
  /** @param {(path: string, bytes: Uint8Array) => unknown} action @returns {Function} */
  const status = (action) => (/** @type {string} */ path, /** @type {Uint8Array} */ bytes) => {
    try {
      return action(granted(path), bytes) === true ? 1 : 0;
    } catch (error) {
      last.error = String(error);
      return -1;
    }
  };
  /** @param {number[]} items @param {number} item @returns {void} */
  const append = (items, item) => void items.push(item);
  /** @param {Cursor["items"]} items @returns {Cursor} */
  const begin = (items) => ({ items, next: 0 });
  return {
    begin_create_string: () => [],
    string_append_char: append,
    finish_create_string: textOf,
    begin_create_byte_array: () => [],
    byte_array_append_byte: append,
    finish_create_byte_array: (/** @type {number[]} */ bytes) => Uint8Array.from(bytes),
    begin_read_string: begin,
    string_read_char: (/** @type {Cursor} */ c) => (c.next < c.items.length ? String(c.items[c.next++]).charCodeAt(0) : -1),
    finish_read_string: () => {},
    begin_read_byte_array: begin,
    byte_array_read_byte: (/** @type {Cursor} */ c) => c.items[c.next++] ?? -1,
    finish_read_byte_array: () => {},
    begin_read_string_array: begin,
    string_array_read_string: (/** @type {Cursor} */ c) => c.items[c.next++] ?? END_OF_STRINGS,
    finish_read_string_array: () => {},
    args_get: () => argv,
    current_dir: () => ".",
    get_env_var: (/** @type {string} */ name) => variables.get(name) ?? "",
    get_env_var_exists: (/** @type {string} */ name) => variables.has(name),
    get_env_vars: () => [...variables].flat(),
    set_env_var: (/** @type {string} */ name, /** @type {string} */ value) => void variables.set(name, value),
    unset_env_var: (/** @type {string} */ name) => void variables.delete(name),
    read_file_to_bytes_new: status((path) => (last.content = fs.readFileSync(path))),
    write_bytes_to_file_new: status((path, bytes) => fs.writeFileSync(path, bytes)),
    read_dir_new: status((path) => (last.names = fs.readdirSync(path))),
    create_dir_new: status((path) => fs.mkdirSync(path, { recursive: true })),
    remove_file_new: status((path) => fs.unlinkSync(path)),
    remove_dir_new: status((path) => fs.rmSync(path, { recursive: true })),
    is_file_new: status((path) => fs.statSync(path).isFile()),
    is_dir_new: status((path) => fs.statSync(path).isDirectory()),
    path_exists: (/** @type {string} */ path) => statusIfGranted(path) !== undefined,
    get_file_content: () => last.content,
    get_dir_files: () => last.names,
    get_error_message: () => last.error,
    // Older libraries use these, which throw where a file cannot be used.
    env_get_var: (/** @type {string} */ name) => variables.get(name) ?? "",
    read_file_to_string: (/** @type {string} */ path) => fs.readFileSync(granted(path), "utf8"),
    read_file_to_bytes: (/** @type {string} */ path) => fs.readFileSync(granted(path)),
    read_dir: (/** @type {string} */ path) => fs.readdirSync(granted(path)),
    write_string_to_file: (/** @type {string} */ path, /** @type {string} */ text) => fs.writeFileSync(granted(path), text),
    write_bytes_to_file: (/** @type {string} */ path, /** @type {Uint8Array} */ bytes) => fs.writeFileSync(granted(path), bytes),
    create_dir: (/** @type {string} */ path) => fs.mkdirSync(granted(path), { recursive: true }),
    remove_file: (/** @type {string} */ path) => fs.unlinkSync(granted(path)),
    remove_dir: (/** @type {string} */ path) => fs.rmSync(granted(path), { recursive: true }),
    is_file: (/** @type {string} */ path) => statusIfGranted(path)?.isFile() ?? false,
    is_dir: (/** @type {string} */ path) => statusIfGranted(path)?.isDirectory() ?? false,
    jsvalue_is_string: (/** @type {unknown} */ value) => typeof value === "string",
    array_len: (/** @type {string[]} */ items) => items.length,
    array_get: (/** @type {string[]} */ items, /** @type {number} */ index) => items[index],
  };
}

/** @returns {Namespace} Arrays of bytes that the host holds for the module. */
function byteArrays() {
  const memory = new WebAssembly.Memory({ initial: 1 });
  /** @type {Record<string, (...args: any[]) => unknown>} */
  const functions = {
    new: (length) => Buffer.alloc(length),
    from_memory: (start, length) => Buffer.from(new Uint8Array(memory.buffer, start, length)),
    length: (array) => array.length,
    get: (array, index) => array[index],
    set: (array, index, value) => void (array[index] = value),
    copy: (to, at, from, start, length) => Buffer.prototype.copy.call(from, to, at, start, start + length),
    fill: (array, start, value, length) => array.fill(value, start, start + length),
    equals: (first, second) => Buffer.compare(first, second) === 0,
    asString: (array, start, length) => Buffer.from(array.subarray(start, start + length)).toString("utf16le"),
  };
  return { ...functions, memory };
}

/** @param {number} word @param {number} bits @returns {number} */
const rotateLeft = (word, bits) => (word << bits) | (word >>> (32 - bits));

/**
 * The numbers of moonrun's generator, which is ChaCha with 12 rounds and a key from PCG32.
 * @param {number | bigint} seed @returns {Generator<number, never>}
 */
function* randomWords(seed) {
  let state = BigInt(seed);
  const key = Array.from({ length: 8 }, () => {
    state = BigInt.asUintN(64, state * 6364136223846793005n + 11634580027462260723n);
    return rotateLeft(Number(BigInt.asUintN(32, ((state >> 18n) ^ state) >> 27n)), 32 - Number(state >> 59n));
  });
  const constants = new Uint32Array(Uint8Array.from(Buffer.from("expand 32-byte k")).buffer);
  for (let counter = 0; ; counter++) {
    const input = Uint32Array.of(...constants, ...key, counter, counter / 2 ** 32, 0, 0);
    const block = input.slice();
    // Each round mixes the four columns, or else the four diagonals.
    for (let step = 0; step < 12 * 4; step++) {
      const [a, b, c, d] = [0, 1, 2, 3].map((row) => 4 * row + ((step + (step & 4 ? row : 0)) % 4));
      for (const [sum, term, mixed, bits] of [[a, b, d, 16], [c, d, b, 12], [a, b, d, 8], [c, d, b, 7]]) {
        block[sum] += block[term];
        block[mixed] = rotateLeft(block[mixed] ^ block[sum], bits);
      }
    }
    yield* block.map((word, index) => word + input[index]);
  }
}

/** A number below `bound`. Words that would favour some are skipped. @param {Generator<number, never>} words @param {number} bound @returns {number} */
function random(words, bound) {
  if (bound <= 0) throw new RangeError("a random number needs a bound above 0");
  const limit = BigInt((bound << Math.clz32(bound)) >>> 0);
  for (;;) {
    const product = BigInt(words.next().value) * BigInt(bound);
    if (BigInt.asUintN(32, product) < limit) return Number(product >> 32n);
  }
}

/** @returns {Namespace} What AssemblyScript's standard library expects. */
function assemblyScript() {
  /** A string is in UTF-16, after its length in bytes. @param {number} address @returns {string} */
  const text = (address) => {
    const memory = Reflect.get(globalThis, "wasmInstance")?.exports.memory;
    if (!memory || address < 4) return "null";
    const bytes = Buffer.from(memory.buffer);
    return bytes.toString("utf16le", address, address + bytes.readUInt32LE(address - 4));
  };
  /** @type {Record<string, (...args: number[]) => unknown>} */
  const imports = {
    abort: (message, file, line, column) => fail(`${text(message)} in ${text(file)}:${line}:${column}`, TRAPPED),
    trace: (message, count, ...numbers) => console.log(text(message), ...numbers.slice(0, count)),
    seed: () => Math.ceil(Math.random() * 2 ** 32),
    "Math.random": Math.random,
    "Date.now": Date.now,
    "performance.now": () => performance.now(),
    "console.assert": (holds, message) => console.assert(Boolean(holds), text(message)),
  };
  for (const name of ["log", "info", "debug", "warn", "error", "time", "timeLog", "timeEnd"]) {
    imports[`console.${name}`] = (address) => Reflect.get(console, name)(text(address));
  }
  return imports;
}

/** @returns {Record<string, Namespace>} */
function moonbit() {
  const exceptions = /** @type {any} */ (WebAssembly);
  const tag = new exceptions.Tag({ parameters: [] });
  const exit = (/** @type {number} */ status) => process.exit(status);
  return {
    spectest: { print_char: (/** @type {number} */ code) => write(1, code), read_char: readChar },
    console: { log: (/** @type {unknown} */ value) => (flush(1), console.log(value)) },
    exception: {
      tag,
      throw: () => {
        throw new exceptions.Exception(tag, []);
      },
    },
    "ffi-bytes": byteArrays(),
    env: assemblyScript(),
    __moonbit_fs_unstable: files(),
    __moonbit_io_unstable: {
      write_char: (/** @type {number} */ fd, /** @type {number} */ code) => write(fd === 2 ? 2 : 1, code),
      flush: (/** @type {number} */ fd) => flush(fd === 2 ? 2 : 1),
      read_char: readChar,
      read_bytes_from_stdin: () => fs.readFileSync(0),
    },
    __moonbit_sys_unstable: { exit, is_windows: () => 0 },
    __moonbit_time_unstable: {
      now: () => BigInt(Date.now()),
      instant_now: () => ({ at: performance.now() }),
      instant_elapsed_as_secs_f64: (/** @type {{ at: number }} */ instant, /** @type {number=} */ request, value = 0) =>
        request === undefined ? (performance.now() - instant.at) / 1000 : answerForSpans(request, value),
    },
    __moonbit_rand_unstable: {
      stdrng_seed_from_u64: randomWords,
      stdrng_gen_range: random,
    },
    wasi_snapshot_preview1: { proc_exit: exit },
    profpipe: {
      span_begin: (/** @type {string | number} */ name, /** @type {number=} */ len) => markSpan?.(nameOfSpan(name, len)),
      span_end: () => markSpan?.(),
      span_pause: () => {},
      span_resume: () => {},
    },
  };
}

/** v8-record's function that begins a span, or with no name ends one. @type {((name?: string) => void) | undefined} */
const markSpan = Reflect.get(globalThis, Symbol.for("profpipe.span"));
/** The names that the MoonBit package has sent, and last the one that it is sending. @type {string[]} */
const spanNames = [""];

/** @param {string | number} name @param {number | undefined} len @returns {string} */
function nameOfSpan(name, len) {
  if (typeof name === "string") return name;
  if (len === undefined) return `span ${name}`;
  return Buffer.from(Reflect.get(globalThis, "wasmInstance").exports.memory.buffer, name >>> 0, len >>> 0).toString();
}

/** The requests are those of marks_wasm.mbt, in the package. @param {number} request @param {number} value @returns {number} */
function answerForSpans(request, value) {
  if (request === 0) return markSpan ? -1 : 0;
  if (request === 1) spanNames[spanNames.length - 1] += String.fromCharCode(value);
  if (request === 2) return spanNames.push("") - 2;
  if (request === 3) markSpan?.(spanNames[value]);
  if (request === 4) markSpan?.();
  return 0;
}

/** @returns {WebAssembly.Module} */
function compile() {
  try {
    const options = { builtins: ["js-string"], importedStringConstants: "_" };
    return Reflect.construct(WebAssembly.Module, [fs.readFileSync(argv[0]), options]);
  } catch (error) {
    const old = parseInt(process.versions.node, 10) < 22 ? "; wasm-gc needs Node 22 or later" : "";
    return fail(`Node ${process.versions.node} cannot compile it (${error})${old}`, CANNOT_RUN);
  }
}

/** Tells a recorder, if there is one, and else the user. @param {string} why @param {number} status @returns {never} */
function fail(why, status) {
  const heard = /** @type {NodeJS.EventEmitter} */ (process).emit("profpipe:failure", why);
  if (!heard) console.error(`${argv[0]}: ${why}`);
  return process.exit(status);
}

/** @returns {void} */
function main() {
  for (const folder of folders.values()) {
    if (!fs.existsSync(`${folder}/`)) fail(`--dir ${folder}: it is no folder`, CANNOT_RUN);
  }
  const compiled = compile();
  const imports = moonbit();
  const wanted = WebAssembly.Module.imports(compiled);
  const needsWasi = wanted.some((i) => i.module === "wasi_snapshot_preview1" && i.name !== "proc_exit");
  const wasi = needsWasi
    ? new (require("node:wasi").WASI)({ version: "preview1", args: argv, env: Object.fromEntries(variables), preopens: Object.fromEntries(folders) })
    : undefined;
  imports.wasi_snapshot_preview1 = { ...wasi?.wasiImport, ...imports.wasi_snapshot_preview1 };
  for (const { module, name } of wanted) {
    const advice = /^moonbit(lang\/|_v0|:ffi)/.test(module) ? "only moonrun supplies; profile its native build instead" : "is not supplied";
    (imports[module] ??= {})[name] ??= () => fail(`it called ${module}.${name}, which ${advice}`, TRAPPED);
  }
  process.prependListener("exit", () => (flush(1), flush(2)));
  try {
    const instance = new WebAssembly.Instance(compiled, /** @type {WebAssembly.Imports} */ (imports));
    // A heap snapshot at exit should show what the module's globals hold.
    Reflect.set(globalThis, "wasmInstance", instance);
    const start = instance.exports._start;
    if (typeof start !== "function") fail("it exports no function _start", CANNOT_RUN);
    if (wasi) wasi.start(instance);
    else start();
  } catch (error) {
    const why = error instanceof Error ? error.message : "an exception was not caught";
    const frames = error instanceof WebAssembly.RuntimeError ? (error.stack ?? "").split("\n") : [];
    frames.filter((frame) => frame.includes("wasm://")).forEach((frame) => console.error(frame));
    fail(why, error instanceof WebAssembly.LinkError ? CANNOT_RUN : TRAPPED);
  }
}

main();
