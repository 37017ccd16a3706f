// Node loads this before the program, in every process and worker. The program compiles its modules
// as always. When it instantiates one, it gets an instance of the recorder's rewritten form, whose
// table of host functions is filled in here. mod.rs explains what those are for.
"use strict";
const { readFileSync } = require("node:fs");
const { performance } = require("node:perf_hooks");
const { fileURLToPath } = require("node:url");
const vm = require("node:vm");
/** @type {typeof import("../../../process/hooks.cjs")} */
const { before, wrap } = require(`${__dirname}/hooks.cjs`);
/** @type {typeof import("../../../process/inherit.cjs")} */
const inherit = require(`${__dirname}/inherit.cjs`);
const { programFrames } = require("./frames.cjs");
const { atEnd, request, send, sendJson } = require("./sender.cjs");
/** @type {{ option: string, readsClock: boolean, maxFrames: number, maxHashes: number, unknownContext: number, bridge: number[] }} */
const settings = JSON.parse(readFileSync(`${__dirname}/settings.json`, "utf8"));

// The kinds of message.
const [INSTANCE, STACK, GAP, ALLOCATED, FREED, ENTERED, CALLED, RETURNED] = [0, 1, 2, 3, 4, 5, 6, 7];
const [EXECUTED, WEIGHT, MEMORY] = [9, 10, 11];
const KINDS = 16;
const INNERMOST_LEVEL = 2 ** 31 - 1;
/** The mean bytes between samples, when the table of stacks has just become full. */
const FIRST_INTERVAL = 4096;
const OURS = "profpipe:";

/** @typedef {import("./frames.cjs").Frame} Frame */
/** @typedef {{ id: number, functionCount: number, module: WebAssembly.Module }} Prepared */

/** The bytes of each module that the program has compiled. @type {WeakMap<WebAssembly.Module, Uint8Array>} */
const sources = new WeakMap();
/** The options that each was compiled with. @type {WeakMap<WebAssembly.Module, unknown>} */
const options = new WeakMap();
/** What is instantiated in place of each. @type {WeakMap<WebAssembly.Module, Prepared | undefined>} */
const replacements = new WeakMap();
/** The recorder's id of each module, by V8's name for it. @type {Map<string, number>} */
const moduleIds = new Map();
/** The number of each stack, by its JSON and by the hashes that lead to it. @type {Map<string, number>} */
const stacks = new Map();
/** @type {Map<number, number>} */
const stacksByHash = new Map();
/** The instances that have something to do at the end. @type {WeakRef<Function>[]} */
const finishers = [];
/** The memories, each with its size when that was last sent. @type {{ memory: WeakRef<WebAssembly.Memory>, bytes: number }[]} */
const memories = [];
/** The counters of instructions, in which a trap may leave some. @type {WebAssembly.Global[]} */
const counters = [];
let randomState = 1;
let contextFrameCount = 0;
let frameCount = 0;
let instanceCount = 0;

/** A frame as pipe.rs reads it. @param {Frame} frame @returns {(string | number)[]} */
function describe(frame) {
  if (frame.index === undefined) return [frame.name, frame.url, ...frame.start, frame.line];
  const module = moduleIds.get(frame.url);
  return module === undefined ? [frame.name, frame.url, 1, frame.offset + 1, 0] : [module, frame.index, frame.offset];
}

/** @returns {boolean} */
const isFull = () => frameCount > settings.maxFrames || stacksByHash.size > settings.maxHashes;

/**
 * The number of a stack that begins in `module`, or -1 if it is new and there is no room.
 * @param {Frame[]} frames @param {number} module @param {boolean} hasRoom @returns {number}
 */
function stackNumber(frames, module, hasRoom = !isFull()) {
  moduleIds.set(frames[0]?.url ?? "wasm://", module);
  const json = JSON.stringify(frames.map(describe));
  if (!stacks.has(json) && hasRoom) {
    sendJson(STACK, json);
    frameCount += frames.length;
    stacks.set(json, stacks.size);
    sendMemorySizes();
  }
  return stacks.get(json) ?? -1;
}

/**
 * How many allocations one of a new stack stands for. Once the table is full, one in so many is
 * taken at random, and the others count for nothing. The interval doubles as the table grows on.
 * @param {number} size @returns {number}
 */
function weightOfNew(size) {
  if (!isFull()) return 1;
  const fullness = Math.max(frameCount / settings.maxFrames, stacksByHash.size / settings.maxHashes);
  const weight = Math.min(Math.ceil((FIRST_INTERVAL * 4 ** (fullness - 1)) / Math.max(size, 8)), 2 ** 30);
  // The program may have replaced Math.random. This is the generator of Park and Miller.
  randomState = (randomState * 48271) % (2 ** 31 - 1);
  return randomState % weight === 0 ? weight : 0;
}

/** Stacks of JavaScript have room of their own, since a sample must not take another's. @param {number} count @returns {boolean} */
const contextFrames = (count) => (contextFrameCount += count) < 16 * settings.maxFrames;

/** An instance may be gone by the end, so this is called now and then. @returns {void} */
function sendMemorySizes() {
  for (const known of memories) {
    const bytes = known.memory.deref()?.buffer.byteLength ?? 0;
    if (bytes > known.bytes) send(MEMORY, 0, bytes - known.bytes, 0);
    known.bytes = Math.max(bytes, known.bytes);
  }
}

/** @param {WebAssembly.Memory} memory @returns {void} */
function watchMemory(memory) {
  if (memories.some((known) => known.memory.deref() === memory)) return;
  memories.push({ memory: new WeakRef(memory), bytes: memory.buffer.byteLength });
  send(MEMORY, memory.buffer.byteLength, 0, 0);
}

/**
 * In the order of table.rs.
 * @param {Prepared} prepared @param {number} instance
 * @param {WebAssembly.Global | undefined} inAllocator It is 1 during a call of an allocator.
 * @returns {Function[]}
 */
function hostFunctions({ id: module, functionCount }, instance, inAllocator) {
  const tag = instance * KINDS;
  const nanos = settings.readsClock ? () => performance.now() * 1e6 : () => 0;
  /** @param {number} hash @param {number} site @param {number} pointer @param {number} size @returns {void} */
  const allocated = (hash, site, pointer, size) => {
    let stack = stacksByHash.get(hash);
    if (stack === undefined) {
      const weight = weightOfNew(size);
      if (weight > 0) stacksByHash.set(hash, (stack = stackNumber(programFrames(), module, true)));
      if (weight !== 1) send(WEIGHT, weight, 0, 0);
    }
    send(tag + ALLOCATED, stack ?? -1 - site, pointer >>> 0, size);
  };
  const outerContext = () => {
    const frames = programFrames();
    // A trap or an exception that leaves an allocator leaves the global set, and nothing would count
    // again. The allocators' own code has moved to the functions that the rewrite has added.
    const isAllocator = (/** @type {Frame} */ { url, index = 0 }) => url === frames[0].url && index >= functionCount;
    if (inAllocator?.value && !frames.some(isAllocator)) inAllocator.value = 0;
    return stackNumber(frames, module, !isFull() || contextFrames(frames.length)) + 1 || settings.unknownContext;
  };
  const outerLevel = () => {
    const frames = programFrames();
    send(tag + ENTERED, stackNumber(frames, module), frames.length, 0);
    return frames.length;
  };
  return [
    outerContext,
    allocated,
    (/** @type {number} */ pointer) => send(tag + FREED, pointer >>> 0, 0, 0),
    outerLevel,
    (/** @type {number} */ index, /** @type {number} */ level) => send(tag + CALLED, index, level, nanos()),
    (/** @type {number} */ level) => send(tag + RETURNED, 0, level, nanos()),
    (/** @type {number} */ level, /** @type {number} */ count) => send(tag + EXECUTED, 0, level, count),
  ];
}

/** @param {string} why @returns {undefined} */
const missed = (why) => void sendJson(GAP, JSON.stringify(why));

/** The contexts, and their `WebAssembly` objects, that have been hooked. @type {WeakSet<object>} */
const hooked = new WeakSet();

/** Hooks the functions of one context's `WebAssembly`. @param {typeof globalThis.WebAssembly} WebAssembly @returns {void} */
function install(WebAssembly) {
  if (hooked.has(WebAssembly)) return;
  hooked.add(WebAssembly);
  const { Module, Instance, compile, instantiate } = WebAssembly;

  /** `instanceof` would not know a module of another context. @param {any} value @returns {boolean} */
  const isModule = (value) => Object.prototype.toString.call(value) === "[object WebAssembly.Module]";

  /** @param {any} source @returns {Uint8Array} A copy, since the program may use its buffer again. */
  const copyOf = (source) => {
    try {
      return ArrayBuffer.isView(source) ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength).slice() : new Uint8Array(source.slice(0));
    } catch {
      // It is no buffer, or a detached one. V8 refuses it with its own error.
      return new Uint8Array();
    }
  };

  /** @param {WebAssembly.Module} module @param {Uint8Array} bytes @param {unknown} chosen @returns {WebAssembly.Module} */
  const remember = (module, bytes, chosen) => (sources.set(module, bytes), options.set(module, chosen), module);

  /** @returns {string} The path of the script that is calling. */
  const caller = () => {
    const url = programFrames().find((frame) => frame.url !== "")?.url ?? "";
    return url.startsWith("file:") ? fileURLToPath(url) : url;
  };

  /** @param {WebAssembly.Module} module @param {string} script @returns {Prepared | undefined} */
  const prepare = (module, script) => {
    const bytes = sources.get(module);
    // A module with no code stands in for an unknown one, so that the pipe to the recorder is opened.
    const reply = request(bytes ?? Uint8Array.from(settings.bridge), script);
    if (!bytes) return missed("a module that was compiled in another thread ran without being recorded");
    if (!reply?.rewritten.length) return undefined;
    try {
      return { id: reply.id, functionCount: reply.functionCount, module: Reflect.construct(Module, [reply.rewritten, options.get(module)]) };
    } catch (error) {
      return missed(`a module ran without being recorded, since Node refused its rewritten form (${error})`);
    }
  };

  /** @param {WebAssembly.Module} module @param {string} script @returns {Prepared | undefined} */
  const replacement = (module, script) => {
    // Node has modules of its own, such as its HTTP parser.
    if (!isModule(module) || script.startsWith("node:internal/deps/")) return undefined;
    if (!replacements.has(module)) replacements.set(module, prepare(module, script));
    return replacements.get(module);
  };

  /** Fills in the table, hides our exports, and runs the start function. @param {WebAssembly.Instance} instance @param {Prepared} prepared @returns {WebAssembly.Instance} */
  const connect = (instance, prepared) => {
    const { exports } = instance;
    send(INSTANCE, prepared.id, 0, 0);
    const inAllocator = /** @type {WebAssembly.Global | undefined} */ (exports[`${OURS}nested`]);
    const host = /** @type {any} */ (hostFunctions(prepared, instanceCount++, inAllocator));
    const bridge = new Instance(new Module(Uint8Array.from(settings.bridge)), { host });
    const table = /** @type {WebAssembly.Table} */ (exports[`${OURS}events`]);
    Object.values(bridge.exports).forEach((value, index) => table.set(index, value));
    for (const [name, value] of Object.entries(exports)) {
      if (name.startsWith(`${OURS}memory`)) watchMemory(/** @type {WebAssembly.Memory} */ (value));
      if (name === `${OURS}executed`) counters.push(/** @type {WebAssembly.Global} */ (value));
    }
    const own = Object.entries(exports).filter(([name]) => !name.startsWith(OURS));
    Object.defineProperty(instance, "exports", { value: Object.freeze(Object.assign(Object.create(null), Object.fromEntries(own))) });
    const [start, finish] = [exports[`${OURS}start`], exports[`${OURS}finish`]];
    if (typeof finish === "function") finishers.push(new WeakRef(finish));
    if (typeof start === "function") start();
    return instance;
  };

  /** @param {any} source @param {unknown} chosen @returns {Promise<WebAssembly.Module>} */
  const compileAndRemember = (source, chosen) => {
    const bytes = copyOf(source);
    return Reflect.apply(compile, WebAssembly, [source, chosen]).then((/** @type {WebAssembly.Module} */ module) => remember(module, bytes, chosen));
  };

  /** @param {WebAssembly.Module} module @param {any} imports @param {string} script @returns {Promise<WebAssembly.Instance>} */
  const instantiateModule = (module, imports, script) => {
    const prepared = replacement(module, script);
    return prepared ? instantiate(prepared.module, imports).then((instance) => connect(instance, prepared)) : instantiate(module, imports);
  };

  /** @param {Promise<WebAssembly.Module>} compiled @param {any} imports @param {string} script @returns {Promise<object>} */
  const withInstance = (compiled, imports, script) =>
    compiled.then(async (module) => ({ module, instance: await instantiateModule(module, imports, script) }));

  /** The program's response is left for Node to read, and to refuse as it would. @param {Function} original @param {any} source @param {unknown} chosen @returns {Promise<WebAssembly.Module>} */
  const compileResponse = async (original, source, chosen) => {
    const response = await source;
    const copy = response?.bodyUsed === false ? response.clone() : undefined;
    const module = await Reflect.apply(original, WebAssembly, [response, chosen]);
    return remember(module, new Uint8Array(await copy.arrayBuffer()), chosen);
  };

  const { compileStreaming } = WebAssembly;
  /** @type {Record<string, ProxyHandler<any>>} */
  const handlers = {
    Module: { construct: (target, args, kind) => remember(Reflect.construct(target, args, kind), copyOf(args[0]), args[1]) },
    Instance: {
      construct(target, args, kind) {
        const prepared = replacement(args[0], caller());
        return prepared ? connect(Reflect.construct(target, [prepared.module, args[1]], kind), prepared) : Reflect.construct(target, args, kind);
      },
    },
    compile: { apply: (_, __, [source, chosen]) => compileAndRemember(source, chosen) },
    compileStreaming: { apply: (target, _, [source, chosen]) => compileResponse(target, source, chosen) },
    instantiate: {
      apply: (_, __, [source, imports, chosen]) =>
        isModule(source) ? instantiateModule(source, imports, caller()) : withInstance(compileAndRemember(source, chosen), imports, caller()),
    },
    instantiateStreaming: { apply: (_, __, [source, imports, chosen]) => withInstance(compileResponse(compileStreaming, source, chosen), imports, caller()) },
  };
  for (const [name, handler] of Object.entries(handlers)) {
    if (name in WebAssembly) Reflect.set(WebAssembly, name, new Proxy(Reflect.get(WebAssembly, name), handler));
  }
  Module.prototype.constructor = WebAssembly.Module;
  Instance.prototype.constructor = WebAssembly.Instance;
}

/** Each context of `node:vm`, such as that of a test under Jest, has a `WebAssembly` of its own. @returns {void} */
function followContexts() {
  const { runInContext } = vm.Script.prototype;
  /** @param {any} context @returns {any} */
  const follow = (context) => {
    try {
      if (hooked.has(context) || !vm.isContext(context)) return context;
      hooked.add(context);
      install(runInContext.call(new vm.Script("WebAssembly"), context));
    } catch {
      // It is no context, which Node refuses by itself, or the program has hidden its `WebAssembly`.
    }
    return context;
  };
  wrap(vm, "createContext", (original, self, args) => follow(Reflect.apply(original, self, args)));
  // `runInNewContext` makes its context in another way, and then calls this.
  before(vm.Script.prototype, "runInContext", (_, [context]) => follow(context));
}

/** @returns {void} */
function finishInstances() {
  sendMemorySizes();
  for (const counter of counters.splice(0)) send(EXECUTED, 0, INNERMOST_LEVEL, Number(counter.value));
  for (const finisher of finishers.splice(0)) {
    try {
      finisher.deref()?.();
    } catch {
      // A module that has trapped may be in no state to finish.
    }
  }
}

inherit.enforce(settings.option);
// Node has no WebAssembly under --jitless.
if (typeof WebAssembly === "object") {
  install(WebAssembly);
  followContexts();
  atEnd(finishInstances);
}
