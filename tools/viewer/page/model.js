// What the user has chosen, which the address's fragment keeps, and what that makes of a buffer.

import { clamp } from "./numbers.js";

const DEFAULTS = {
  path: "",
  index: "",
  channels: "",
  cmap: "gray",
  range: "",
  from: "", // the buffer whose values chose the range, if that is another
  was: "", // and how they did
  ignore: "",
  box: "",
  log: "",
  invert: "",
  x: "",
  y: "",
  zoom: "",
};

/** @typedef {typeof DEFAULTS} Choices */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */
/** @typedef {ReturnType<typeof planeOf>} Plane */

export const choices = { ...DEFAULTS };

/** @type {(() => void)[]} */
const listeners = [];
let unsaved = false;

/** @param {() => void} listener */
export const onChoice = (listener) => listeners.push(listener);

function save() {
  const made = Object.entries(choices).filter(([key, value]) =>
    value !== DEFAULTS[/** @type {keyof Choices} */ (key)]
  );
  history.replaceState(null, "", `#${made.map((pair) => pair.join("=")).join("&")}`);
  unsaved = false;
}

/** @param {Partial<Choices>} changes */
export function choose(changes) {
  Object.assign(choices, "range" in changes && { from: "", was: "" }, changes);
  // Browsers limit how often the address may change.
  if (!unsaved) setTimeout(save, 150);
  unsaved = true;
  for (const listener of listeners) listener();
}

/**
 * The choices that were last made for each shape, with the type that they were made for.
 * @type {Map<string, {choices: Choices, type: string}>}
 */
const byShape = new Map();
/**
 * The value to ignore for each type and shape, since another type marks its gaps with another.
 * @type {Map<string, string>}
 */
const ignoredByForm = new Map();
/** `arriving` while the choices are still those of the last buffer, since the new one's shape is not known. */
let arriving = false, lastPath = "";

/** @param {string} path */
export function chooseBuffer(path) {
  if (path === choices.path) return;
  [arriving, lastPath] = [true, choices.path];
  choose({ path });
}

export const chooseLastBuffer = () => lastPath && chooseBuffer(lastPath);

/**
 * Two buffers can be compared only on one scale, so an `automatic` range is kept as the numbers that it came to.
 * @type {(path: string, info: Record<string, string>, automatic?: [number, number]) => void}
 */
export function leaveBuffer(path, { shape, type }, automatic) {
  const held = automatic && { range: automatic.join(":"), from: path, was: choices.range };
  if (!arriving) return;
  byShape.set(shape, { choices: { ...choices, ...held }, type });
  ignoredByForm.set(formName(type, shape), choices.ignore);
}

/**
 * Takes up the choices of the last buffer of that shape. The colour map carries over to any.
 * @param {Record<string, string>} info
 */
export function enterBuffer({ shape, type }) {
  if (!arriving) return;
  arriving = false;
  const kept = byShape.get(shape),
    next = { ...DEFAULTS, ...kept?.choices, path: choices.path, cmap: choices.cmap };
  next.ignore = ignoredByForm.get(formName(type, shape)) ?? "";
  const ownRange = next.from && (next.from === next.path || kept?.type !== type);
  choose(ownRange ? { ...next, range: next.was, from: "", was: "" } : next);
}

export function readChoices() {
  arriving = false;
  const pairs = location.hash.slice(1).split("&").map((pair) => pair.split("="));
  choose({
    ...DEFAULTS,
    ...Object.fromEntries(pairs.filter(([key, value]) => Object.hasOwn(DEFAULTS, key) && value)),
  });
}

/** @param {string} shape as `.info` has it */
const sizesOf = (shape) => (shape.match(/\d+/g) ?? []).map(Number);

/** @type {(type: string, shape: string) => string} */
export const formName = (type, shape) => `${type} [${sizesOf(shape).join(", ")}]`;

/**
 * Why a buffer is not shown, or nothing if it is. A look at an evicted one would bring it back, and push others out.
 * @param {Record<string, string>} info
 */
export function obstacleIn(info) {
  if (Number(info.bytes) === 0) return "This buffer is empty.";
  if (/^c/.test(info.type)) return "Complex numbers have no picture. Map their abs() to another buffer.";
  if (/^f[46]e/.test(info.type)) return "Packed types have no picture.";
  return info.resident === "no"
    ? "This buffer is evicted. It will show once a prefetch or a kernel brings it back."
    : "";
}

/**
 * The part of a buffer that is shown: a picture, or with one axis a plot.
 * @param {Record<string, string>} info
 */
export function planeOf(info) {
  const sizes = sizesOf(info.shape), isPlot = sizes.length === 1;
  const own = Number(info.type.match(/x(\d)$/)?.[1] ?? 1);
  /** @type {Record<string, number>} */
  const channelsBy = { last: sizes[sizes.length - 1], first: sizes[sizes.length - 3], none: own };
  const orders = Object.keys(channelsBy).filter((order) =>
    order === "none" || (own === 1 && sizes.length > 2 && [3, 4].includes(channelsBy[order]))
  );
  // Four planes are more often a stack than a picture with alpha.
  const usual = orders[0] === "first" && channelsBy.first === 4 ? "none" : orders[0];
  const order = orders.includes(choices.channels) ? choices.channels : usual;
  const channels = channelsBy[order];
  if (order !== "none") sizes.splice(order === "last" ? -1 : -3, 1);
  const width = sizes.pop() ?? 1, height = sizes.pop() ?? 1, chosen = choices.index.split(",");
  const index = sizes.map((size, axis) => clamp(parseInt(chosen[axis]) || 0, 0, size - 1));
  const slice = index.reduce((before, at, axis) => before * sizes[axis] + at, 0);
  const options = `slice=${slice}${order === "none" ? "" : ` channels=${order}`}`;
  return { type: info.type, isPlot, width, height, channels, order, orders, depths: sizes, index, options };
}

/**
 * The value to ignore, or nothing. Detectors mark their gaps with the greatest u32, which nothing counts up to.
 * @param {string} type
 */
export function ignoredIn(type) {
  const text = choices.ignore || (type === "u32" ? String(2 ** 32 - 1) : "none");
  return Number.isFinite(Number(text)) ? String(Number(text)) : "";
}

/**
 * What lies in the plane of the box that was dragged.
 * @type {(plane: Plane) => Box | undefined}
 */
export function boxIn(plane) {
  const [x, y, right, bottom] = choices.box.split(",").map((number) => parseInt(number));
  const box = { x, y, width: Math.min(right, plane.width) - x, height: Math.min(bottom, plane.height) - y };
  return x >= 0 && y >= 0 && box.width > 0 && box.height > 0 ? box : undefined;
}

/**
 * The options of `png` for a part of a plane.
 * @type {(plane: Plane, box: Box) => string}
 */
export const cropOf = (plane, box) => `${plane.options} crop=${box.width}x${box.height}+${box.x}+${box.y}`;
