// The profile, as data.rs has packed it.

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {string} unit
 * @property {[number, string][]} steps
 * @property {string[]} heading
 * @property {Record<string, [string, string]>[]} noise
 * @property {Record<string, { file: string, rows: string[][] }[]>} listings
 *
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} files
 * @property {string[]} marks
 * @property {Column[]} columns
 * @property {number} defaultColumn
 * @property {[number, number] | null} runs
 * @property {string[]} names
 * @property {string[]} shortNames
 * @property {string[]} kinds
 * @property {[string, string, string][]} labels
 * @property {number[][]} labelSets
 * @property {number} bar
 * @property {number[]} distances
 * @property {number[]} functions
 * @property {number[][]} keys
 * @property {number[][]} values
 */

/** @param {string} id @returns {HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @returns {Promise<Data>} */
function unpack() {
  const text = atob(byId("data").textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

export const data = await unpack();
export const functionByName = new Map(data.names.map((name, index) => [name, index]));
export const barCount = data.keys[2].reduce((most, bar) => Math.max(most, bar), 0);

/** The value of `name` in a table whose keys are names from the profile. @template T @param {Record<string, T>} table @param {string} name @returns {T | undefined} */
export const lookUp = (table, name) => (Object.hasOwn(table, name) ? table[name] : undefined);
