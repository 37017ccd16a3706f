// The command that gives the same view.
import { data } from "./data.mjs";

/** @param {string} word @returns {string} */
const forShell = (word) => (/^[\w./=:@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @param {number} wanted @returns {string} */
export const exactly = (wanted) =>
  `^${data.names[wanted].replace(/[\\.+*?()|[\]{}^$]/g, "\\$&").replace(/\p{Cc}/gu, (it) => `\\x{${it.charCodeAt(0).toString(16)}}`)}$`;

/** One filter keeps what any of its flags matches, so each focus and each label gets its own. @param {import("./state.mjs").State} state @param {string[]} report @returns {string} */
export function pipeline(state, report) {
  const filters = [
    ...state.focus.map((it) => ["--focus", exactly(it)]),
    ...state.labels.map((it) => ["--tag-focus", data.labels[it][2]]),
    state.ignore.flatMap((it) => ["--ignore", exactly(it)]),
    (state.phase ?? []).flatMap((bars, end) => [end ? "--to" : "--from", `${bars * data.bar}ns`]),
  ];
  const column = data.columns.length > 1 ? ["--sample-type", data.columns[state.column].name] : [];
  const commands = [...filters.filter((flags) => flags.length).map((flags) => ["pprof-filter", ...flags]), [...report, ...column]];
  commands[0].push(...data.files);
  return commands.map((words) => words.map(forShell).join(" ")).join(" | ");
}
