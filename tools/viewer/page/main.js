// The page: follows the chosen buffer, asks for what is on screen, and draws what has come.

import { drawContrast, drawIgnored, loadColourMaps, nextColourMap } from "./contrast.js";
import { element, freshPen, label, make, rebuild } from "./dom.js";
import {
  boxIn,
  choices,
  choose,
  chooseLastBuffer,
  cropOf,
  enterBuffer,
  formName,
  ignoredIn,
  leaveBuffer,
  obstacleIn,
  onChoice,
  planeOf,
  readChoices,
} from "./model.js";
import { brief, clamp, sizeName } from "./numbers.js";
import { drawBox, drawMarker, drawNumbers, drawPicture, NUMBERS_ZOOM } from "./picture.js";
import { drawPlot } from "./plot.js";
import { address, ask, changesOf, Feed, pairsIn, pairsOf, readable, sleep, valuesIn } from "./server.js";
import * as stage from "./stage.js";
import { drawStatistics } from "./statistics.js";
import { isTreeEmpty, markChosen, refreshTree, stepBuffer } from "./tree.js";

/** @typedef {import("./model.js").Box} Box */
/** @typedef {import("./model.js").Plane} Plane */
/** @typedef {import("./numbers.js").Range} Range */
/** @typedef {import("./server.js").Values} Values */
/** @typedef {import("./stage.js").View} View */

const SAMPLE_SIZE = 32768;
/** Milliseconds. Names tend to change several at a time, and the kernel hears of each after the server. */
const SETTLING = 30;

/** @param {Response} response */
const linesIn = async (response) => (await response.text()).trim().split("\n");
/** @param {Response} response */
const bitmapIn = async (response) =>
  createImageBitmap(await response.blob(), { colorSpaceConversion: "none" });

/** @type {Feed<Box, ImageBitmap>} */
const frame = new Feed("picture", bitmapIn, update);
/** @type {Feed<Box, Values>} */
const outline = new Feed("outline", valuesIn, update);
/** @type {Feed<string, Values>} */
const sample = new Feed("sample", valuesIn, update, 250);
/** @type {Feed<Box, string[]>} */
const numbers = new Feed("text", linesIn, update);
/** @type {Feed<string, string[]>} */
const value = new Feed("text", linesIn, update);
/** @type {Feed<null, Record<string, string>>} */
const stats = new Feed("stats", pairsIn, update, 500);
/** @type {Feed<null, Record<string, string>>} */
const boxStats = new Feed("stats", pairsIn, update, 250);
const feeds = [frame, outline, sample, numbers, value, stats, boxStats];

/**
 * The buffer on screen. That stays the last one until the chosen one's `info` has come, so a flick shows no gap.
 * @type {{path: string, version: string, info?: Record<string, string>, trouble?: string}}
 */
let shown = { path: "", version: "" };
let followed = { path: "", stop: new AbortController() },
  laidOut = { path: "", shape: "", type: "" },
  scheduled = false;

const currentPlane = () => shown.info && !obstacleIn(shown.info) ? planeOf(shown.info) : undefined;

function currentView() {
  const plane = currentPlane();
  return plane && stage.viewOf(plane);
}

/** @param {Plane} plane */
function rangeChosen(plane) {
  const { type } = plane;
  if (choices.range) return choices.range;
  if (plane.isPlot) return "full";
  if (!choices.log && /^u8/.test(type)) return "0:255";
  if (!choices.log && /^bool/.test(type)) return "0:1";
  return "auto";
}

/**
 * The first that is usable of the chosen range and its stand-ins. It is undefined until enough has come.
 * @type {(plane: Plane) => Range | undefined}
 */
function rangeOf(plane) {
  const chosen = rangeChosen(plane),
    facts = stats.latest?.answer,
    typed = chosen.split(":").map(Number);
  const bulk = sample.latest?.wish === choices.log ? sample.latest.answer.range : undefined;
  const all = plane.isPlot ? outline.latest?.answer.range : facts && [Number(facts.min), Number(facts.max)];
  const full = all && bulk && choices.log && all[0] <= 0 ? [bulk[0], all[1]] : all;
  const flat = bulk && Number.isFinite(bulk[0]) ? bulk[0] : 0;
  const margin = Math.abs(flat || 1);
  const around = choices.log ? [flat / 2 || 1, flat * 2 || 2] : [flat - margin, flat + margin];
  const last = bulk && (full || stats.error) ? around : undefined;
  return /** @type {Range | undefined} */ ([typed, chosen === "full" ? full : bulk, bulk && full, bulk, last]
    .find((range) =>
      range && range[0] < range[1] && range.every(Number.isFinite) && (!choices.log || range[0] > 0)
    ));
}

/** @type {(plane: Plane, range: Range) => string} */
function colouring(plane, range) {
  const map = plane.channels > 1 ? "" : ` cmap=${choices.cmap}`;
  const scale = `${choices.log && " scale=log"}${choices.invert && " invert"}`;
  return `range=${range.join(":")}${map}${scale}${ignoring(plane)}`;
}

/** @param {Plane} plane */
const ignoring = ({ type }) => ignoredIn(type) && ` ignore=${ignoredIn(type)}`;

/** @type {(view: View, range?: Range) => void} */
function request(view, range) {
  const { plane, visible, zoom } = view,
    of = shown,
    box = boxIn(plane),
    scale = `${choices.log && " scale=log"}${ignoring(plane)}`;
  const [width, height] = [visible.width, visible.height].map((size) =>
    Math.ceil(size * zoom * devicePixelRatio)
  );
  const share = Math.sqrt(SAMPLE_SIZE / plane.width / plane.height), at = stage.elementPointedAt(view);
  const sampled = [plane.width, plane.height].map((size) => clamp(Math.ceil(size * share), 1, SAMPLE_SIZE))
    .join("x");
  sample.want(of, `${plane.options} fit=${sampled} range=0.1%:99.9%${scale}`, choices.log);
  if (plane.isPlot) {
    const first = Math.max(visible.x - 1, 0),
      part = { ...visible, x: first, width: Math.min(visible.width + 2, plane.width - first) };
    outline.want(of, `${cropOf(plane, part)} fit=${width + 2}x1 range=auto${scale}`, part);
  } else if (range) {
    frame.want(of, `${cropOf(plane, visible)} fit=${width}x${height} ${colouring(plane, range)}`, visible);
  }
  if (!plane.isPlot && zoom >= NUMBERS_ZOOM) numbers.want(of, cropOf(plane, visible), visible);
  else numbers.clear();
  if (at) value.want(of, cropOf(plane, { ...at, width: 1, height: 1 }), placeName(plane, at.x, at.y));
  else value.clear();
  stats.want(of, ignoring(plane), null);
  if (box) boxStats.want(of, cropOf(plane, box) + ignoring(plane), null);
  else boxStats.clear();
}

/**
 * The index of an element or a box, as NumPy and slices spell it.
 * @type {(plane: Plane, x: number | string, y: number | string) => string}
 */
function placeName({ isPlot, index, order }, x, y) {
  return `[${(isPlot ? [x] : [...index, ...order === "first" ? [":"] : [], y, x]).join(", ")}]`;
}

/** @type {(view?: View, range?: Range) => void} */
function drawStage(view, range) {
  const pen = freshPen(stage.canvas), at = view && stage.elementPointedAt(view);
  if (view && frame.latest) drawPicture(pen, view, frame.latest.wish, frame.latest.answer);
  if (view && numbers.latest) drawNumbers(pen, view, numbers.latest.wish, numbers.latest.answer);
  const box = view && boxIn(view.plane);
  if (view && box) drawBox(pen, view, box);
  if (view && range && outline.latest) {
    drawPlot(pen, view, outline.latest.wish, outline.latest.answer, range, Boolean(choices.log), at?.x);
  } else if (view && at && stage.keysPoint()) drawMarker(pen, view, at);
  const percent = view ? view.zoom * devicePixelRatio * 100 : 100;
  label("zoom", `${percent >= 10 ? Math.round(percent) : brief(percent, 2)}%`);
  label("place", value.latest?.wish ?? "");
  element("value").textContent = value.latest?.answer[0] ?? "";
  const { trouble, info } = shown;
  const problem = trouble || (info && obstacleIn(info)) || frame.error || outline.error || sample.error;
  const welcome = isTreeEmpty()
    ? "Buffers will show here as they are made."
    : "Open a directory, and choose a buffer.";
  label("message", problem || (choices.path ? "" : welcome));
}

/** @param {Plane} [plane] */
function drawSliders(plane) {
  const sliders = () => [...element("axes").querySelectorAll("input")];
  const oninput = () => choose({ index: sliders().map((slider) => slider.value).join() });
  /** @type {(size: number, axis: number) => Node} */
  const row = (size, axis) => {
    const slider = make("input", { type: "range", max: String(size - 1), oninput });
    return make("label", { hidden: size < 2 }, `axis ${axis}`, slider, make("output"));
  };
  const depths = plane?.depths ?? [];
  rebuild("axes", depths, () => depths.map(row));
  sliders().forEach((slider, axis) => {
    slider.value = String(plane?.index[axis]);
    /** @type {Element} */ (slider.nextElementSibling).textContent = `${slider.value} / ${slider.max}`;
  });
}

/** @param {Plane} [plane] */
function drawStats(plane) {
  const box = plane && boxIn(plane), type = shown.info?.type ?? "", ignored = ignoredIn(type);
  drawStatistics("stats", stats, type, Boolean(ignored));
  drawStatistics("box-stats", boxStats, type, Boolean(ignored));
  element("boxed").hidden = !box;
  if (box) {
    label("box-place", placeName(plane, `${box.x}:${box.x + box.width}`, `${box.y}:${box.y + box.height}`));
  }
}

/** @type {(plane?: Plane, range?: Range) => void} */
function drawControls(plane, range) {
  /** @type {(id: string, pressed: unknown) => void} */
  const press = (id, pressed) => element(id).setAttribute("aria-pressed", String(Boolean(pressed)));
  for (const id of ["auto", "full"]) press(id, plane && rangeChosen(plane) === id);
  press("select", stage.isSelecting());
  press("log", choices.log);
  press("invert", choices.invert);
  for (const order of ["none", "first", "last"]) {
    press(`channels-${order}`, plane?.order === order);
    element(`channels-${order}`).hidden = !plane?.orders.includes(order);
  }
  const coloured = !plane?.isPlot && (plane?.channels ?? 1) === 1, ordered = (plane?.orders.length ?? 0) > 1;
  element("channels").hidden = !ordered;
  element("maps").hidden = !coloured;
  element("colouring").hidden = !coloured && !ordered;
  element("invert").hidden = Boolean(plane?.isPlot);
  const taken = sample.latest?.answer;
  const partial = plane && taken && taken.width * taken.height < plane.width * plane.height;
  const source = choices.from ? `as for ${readable(choices.from)}` : "";
  label("sampled", source || (partial ? "from a sample" : ""));
  drawIgnored(ignoredIn(plane?.type ?? ""), stats.latest?.answer);
  drawContrast(taken, range, coloured);
  const picture = plane && range && !plane.isPlot ? `${plane.options} ${colouring(plane, range)}` : "";
  for (const [route, extension, options] of [["npy", ".npy"], ["picture", ".png", picture], ["bytes", ""]]) {
    Object.assign(element(`save-${route}`), {
      hidden: !shown.info || (route === "picture" && !picture),
      href: address(route, shown.path, options),
      download: readable(shown.path).split("/").pop() + extension,
    });
  }
}

function drawHeading() {
  const { path, info } = shown, [done, rounds] = (info?.progress ?? "").split("/").map(Number);
  document.title = `${readable(path) || "gpufs"} – gpufs view`;
  label("name", readable(path));
  element("form").textContent = info
    ? `${formName(info.type, info.shape)}  ·  ${sizeName(Number(info.bytes))}`
    : "";
  label("progress", rounds ? `round ${done.toLocaleString("en")} of ${rounds.toLocaleString("en")}` : "");
  element("attached").hidden = info?.attached !== "yes";
}

/**
 * Drops the answers that were for another buffer, or another form. Those of a like one stay until theirs come.
 * @param {Plane} [plane]
 */
function clearFeeds(plane) {
  const now = {
    path: shown.path,
    shape: `${shown.info?.shape} ${plane?.order}`,
    type: shown.info?.type ?? "",
  };
  const sameShape = now.shape === laidOut.shape, sameType = now.type === laidOut.type;
  if (now.path !== laidOut.path || !sameShape || !sameType) {
    for (const feed of feeds) feed.clear(sameShape && (sameType || feed === frame));
  }
  laidOut = now;
}

function draw() {
  scheduled = false;
  const plane = currentPlane();
  drawHeading();
  drawSliders(plane);
  clearFeeds(plane);
  const view = plane && stage.viewOf(plane), range = plane && rangeOf(plane);
  if (view) request(view, range);
  drawStage(view, range);
  drawControls(plane, range);
  drawStats(plane);
}

/** A hidden page gets no animation frames, and so asks for nothing. */
function update() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

/** The range to compare like buffers by, if it is one that this buffer's own values chose. */
function automaticRange() {
  const plane = currentPlane(), bulk = sample.latest?.answer.range, facts = stats.latest?.answer;
  const varies = bulk && (bulk[0] < bulk[1] || Number(facts?.min) < Number(facts?.max));
  return plane && !plane.isPlot && varies && ["auto", "full"].includes(rangeChosen(plane))
    ? rangeOf(plane)
    : undefined;
}

/** @param {typeof shown} next */
function show(next) {
  if (next.path !== shown.path && shown.info) leaveBuffer(shown.path, shown.info, automaticRange());
  shown = next;
  if (next.info) enterBuffer(next.info);
  update();
}

/** @type {(path: string, signal: AbortSignal) => Promise<void>} */
async function followBuffer(path, signal) {
  for await (const { tag, text, trouble } of changesOf(address("info", path), signal)) {
    // What has failed is tried again, once for each answer here.
    const version = feeds.some((feed) => feed.error) ? String(Date.now()) : tag;
    if (text === undefined && !trouble) show({ ...shown, version });
    else show({ path, version, trouble, info: text ? pairsOf(text) : undefined });
    if (shown.trouble) await sleep(100);
  }
}

async function refreshDevice() {
  const directory = choices.path.replace(/\/?[^/]*$/, "");
  const facts = await ask(address("directory", directory)).then(pairsIn, () => undefined);
  element("device").hidden = !facts?.used;
  if (facts) label("root", readable(facts.root));
  if (!facts?.used) return;
  label("device-name", facts.name);
  label("device-used", `${sizeName(Number(facts.used))} of ${sizeName(Number(facts.size))}`);
  Object.assign(element("device-bar"), { max: Number(facts.size), value: Number(facts.used) });
}

/** A large tree that keeps changing is listed less often. */
async function followTree() {
  for await (const { trouble } of changesOf("change")) {
    const start = Date.now();
    label("connection", trouble ? "offline" : "live");
    element("connection").classList.toggle("lost", Boolean(trouble));
    if (trouble) continue;
    await sleep(SETTLING);
    await refreshTree();
    await refreshDevice();
    update();
    await sleep(Math.max(500, 10 * (Date.now() - start)));
  }
}

/** Ignores the value under the pointer, or if there is one already, none. */
function toggleIgnored() {
  const pointed = value.latest?.answer[0].split(" ")[0] ?? "";
  if (ignoredIn(shown.info?.type ?? "")) choose({ ignore: "none" });
  else if (pointed && Number.isFinite(Number(pointed))) choose({ ignore: pointed });
}

/** @param {number} by */
function stepPlane(by) {
  const plane = currentPlane();
  if (!plane) return;
  const { index, depths } = plane, axis = depths.findLastIndex((size) => size > 1);
  choose({ index: index.map((at, i) => i === axis ? clamp(at + by, 0, depths[i] - 1) : at).join() });
}

/**
 * What can be done: the id of a button, the keys, and the deed.
 * @type {[string, string[], (shift: boolean) => void][]}
 */
const ACTIONS = [
  ["zoom-in", ["+", "="], () => stage.move(Math.SQRT2)],
  ["zoom-out", ["-"], () => stage.move(Math.SQRT1_2)],
  ["zoom", ["1"], stage.actualSize],
  ["fit", ["f", "0"], stage.fit],
  ["auto", ["a"], () => choose({ range: "auto" })],
  ["full", ["m"], () => choose({ range: "full" })],
  ["log", ["l"], () => choose({ log: choices.log ? "" : "on" })],
  ["invert", ["i"], () => choose({ invert: choices.invert ? "" : "on" })],
  ["channels-none", [], () => choose({ channels: "none" })],
  ["channels-first", [], () => choose({ channels: "first" })],
  ["channels-last", [], () => choose({ channels: "last" })],
  ["select", ["s"], stage.toggleSelecting],
  ["box-clear", ["escape"], () => choose({ box: "" })],
  ["", ["x"], toggleIgnored],
  ["", ["b"], chooseLastBuffer],
  ["", ["c"], nextColourMap],
  ["", ["j"], () => stepBuffer(1)],
  ["", ["k"], () => stepBuffer(-1)],
  ["", ["."], () => stepPlane(1)],
  ["", [","], () => stepPlane(-1)],
  ["", ["/"], () => element("filter").focus()],
  ["", ["arrowleft"], (shift) => stage.nudge(-1, 0, shift)],
  ["", ["arrowright"], (shift) => stage.nudge(1, 0, shift)],
  ["", ["arrowup"], (shift) => stage.nudge(0, -1, shift)],
  ["", ["arrowdown"], (shift) => stage.nudge(0, 1, shift)],
];

for (const [id, , act] of ACTIONS) if (id) element(id).onclick = () => act(false);

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), act = ACTIONS.find(([, keys]) => keys.includes(key))?.[2];
  const taken = event.target instanceof HTMLInputElement &&
    (event.target.type !== "range" || key.startsWith("arrow"));
  if (!act || taken || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act(event.shiftKey);
});

onChoice(() => {
  if (choices.path !== followed.path) {
    followed.stop.abort();
    followed = { path: choices.path, stop: new AbortController() };
    if (choices.path) followBuffer(choices.path, followed.stop.signal);
    else show({ path: "", version: "" });
    markChosen();
    refreshDevice();
  }
  update();
});

addEventListener("hashchange", readChoices);
stage.start(currentView, update);
readChoices();
loadColourMaps().then(update);
followTree();
