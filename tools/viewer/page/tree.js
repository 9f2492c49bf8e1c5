// The tree of buffers. It lists only the directories that are open.

import { element, make } from "./dom.js";
import { choices, chooseBuffer, formName } from "./model.js";
import { sizeName } from "./numbers.js";
import { address, ask, readable } from "./server.js";

/**
 * @typedef {object} Entry
 * @property {string} path
 * @property {string} name
 * @property {string} form is empty for a directory
 * @property {number} bytes of a directory, is NaN unless all that is in it has been listed
 * @property {number} [count] of what is in a directory
 * @property {Listing} [listing]
 */
/** @typedef {{entries: Entry[], note: string, bytes: number}} Listing */

/** At the top, directories start open if there are no more than this. Each level down allows far fewer. */
const FEW = 12;
/** One with more entries than this starts closed, since it would push all else out of sight. */
const CROWDED = 100;

const filter = /** @type {HTMLInputElement} */ (element("filter"));
/** @type {Map<string, boolean>} */
const opened = new Map();
let drawn = "", turn = 0;

/** @type {(error: Error) => Listing} */
const failedListing = (error) => ({ entries: [], note: error.message, bytes: NaN });

/** @param {string[]} facts */
function formOf([type, shape, , attached]) {
  if (type === "-") return "no permission";
  return formName(type, shape) + (attached === "yes" ? "  ·  attached" : "");
}

/** @type {(path: string, depth: number) => Promise<Listing>} */
async function list(path, depth) {
  const lines = (await (await ask(address("list", path, filter.value))).text()).split("\n");
  const more = Number(lines.pop()), rows = lines.map((line) => line.split(" "));
  const directories = rows.filter((row) => row.length === 2).length;
  /** @type {Entry[]} */
  const entries = [];
  for (const [name, ...facts] of rows) {
    /** @type {Entry} */
    const entry = { path: path ? `${path}/${name}` : name, name, form: "", bytes: NaN };
    if (facts.length > 1) {
      Object.assign(entry, { form: formOf(facts), bytes: Number(facts[2]) });
    } else {
      entry.count = Number(facts[0]);
      const roomy = entry.count <= CROWDED && directories * (depth + 1) ** 2 <= FEW;
      if (opened.get(entry.path) ?? (roomy || choices.path.startsWith(`${entry.path}/`))) {
        entry.listing = await list(entry.path, depth + 1).catch(failedListing);
        entry.bytes = entry.listing.bytes;
      }
    }
    entries.push(entry);
  }
  if (more) return { entries, note: `${more.toLocaleString("en")} more: use the filter`, bytes: NaN };
  if (filter.value) return { entries, note: entries.length ? "" : "no match", bytes: NaN };
  const bytes = entries.reduce((sum, entry) => sum + entry.bytes, 0);
  return { entries, note: entries.length ? "" : "empty", bytes };
}

/** @param {Entry} entry */
function rowFor({ path, name, form, bytes, count = 0, listing }) {
  const items = `${count.toLocaleString("en")} ${count === 1 ? "item" : "items"}`;
  const button = make(
    "button",
    { title: readable(path), value: path },
    make("span", { className: "name" }, readable(name)),
    make("span", { className: "size" }, Number.isNaN(bytes) ? items : sizeName(bytes)),
  );
  if (form) {
    button.append(make("span", { className: "form" }, form));
    button.className = "buffer";
    button.onclick = () => chooseBuffer(path);
  } else {
    button.setAttribute("aria-expanded", String(Boolean(listing)));
    button.onclick = () => {
      opened.set(path, !listing);
      refreshTree();
    };
  }
  return make("li", {}, button, ...listing ? [make("ul", {}, ...rowsFor(listing))] : []);
}

/** @type {(listing: Listing) => HTMLElement[]} */
const rowsFor = (
  { entries, note },
) => [...entries.map(rowFor), ...note ? [make("li", { className: "note" }, note)] : []];

const buttons = () => [...element("tree").querySelectorAll("button")];
const buffers = () => buttons().filter((button) => button.className === "buffer");

export const isTreeEmpty = () => buttons().length === 0;

export function markChosen() {
  for (const button of buffers()) button.setAttribute("aria-current", String(button.value === choices.path));
}

/** @param {number} by how many rows to move */
export function stepBuffer(by) {
  const all = buffers(), next = all[all.findIndex((button) => button.value === choices.path) + by];
  next?.click();
  next?.scrollIntoView({ block: "nearest" });
}

export async function refreshTree() {
  const mine = ++turn;
  const top = await list("", 0).catch(failedListing);
  if (mine !== turn || JSON.stringify(top) === drawn) return;
  drawn = JSON.stringify(top);
  const focused = buttons().find((button) => button === document.activeElement);
  element("tree").replaceChildren(...rowsFor(top));
  buttons().find((button) => button.value === focused?.value)?.focus({ preventScroll: true });
  markChosen();
  if (!choices.path) buffers()[0]?.click();
}

filter.addEventListener("input", refreshTree);
filter.addEventListener("keydown", ({ key }) => {
  if (key === "Enter") buffers()[0]?.click();
  if (key === "Enter" || key === "Escape") element("canvas").focus();
});
