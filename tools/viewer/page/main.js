// The page: follows the chosen buffer, asks for what is on screen, and draws what has come.

import { drawContrast, loadColourMaps, nextColourMap } from "./contrast.js";
import { element, freshPen, label, make } from "./dom.js";
import { choices, choose, cropOf, formName, obstacleIn, onChoice, planeOf, readChoices } from "./model.js";
import { brief, clamp, sizeName } from "./numbers.js";
import { drawMarker, drawNumbers, drawPicture, NUMBERS_ZOOM } from "./picture.js";
import { drawPlot } from "./plot.js";
import { address, ask, Feed, pairsIn, readable, sleep, valuesIn } from "./server.js";
import * as stage from "./stage.js";
import { markChosen, refreshTree, stepBuffer } from "./tree.js";

/** @typedef {import("./model.js").Box} Box */
/** @typedef {import("./model.js").Plane} Plane */
/** @typedef {import("./numbers.js").Range} Range */
/** @typedef {import("./server.js").Values} Values */
/** @typedef {import("./stage.js").View} View */

/** Milliseconds. An attached program's stores show in no version, so its buffer is asked for this often. */
const ATTACHED_EVERY = 100;
const SAMPLE_SIZE = 32768;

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
const feeds = [frame, outline, sample, numbers, value, stats];

/** @type {Record<string, string> | undefined} */
let info;
let followed = { path: "", stop: new AbortController() },
  version = "",
  trouble = "",
  layout = "",
  scheduled = false;

const currentPlane = () => info && !obstacleIn(info) ? planeOf(info) : undefined;

function currentView() {
  const plane = currentPlane();
  return plane && stage.viewOf(plane);
}

/**
 * Has the element's children made again only when `key` changes, which keeps a drag or a selection in them.
 * @type {(id: string, key: unknown, children: () => Node[]) => void}
 */
function rebuild(id, key, children) {
  if (element(id).dataset.key !== JSON.stringify(key)) element(id).replaceChildren(...children());
  element(id).dataset.key = JSON.stringify(key);
}

/** @type {(plane: Plane, type: string) => string} */
function rangeChosen(plane, type) {
  if (choices.range) return choices.range;
  if (plane.isPlot) return "full";
  if (!choices.log && /^u8/.test(type)) return "0:255";
  if (!choices.log && /^bool/.test(type)) return "0:1";
  return "auto";
}

/**
 * The first that is usable of the chosen range and its stand-ins. It is undefined until enough has come.
 * @type {(plane: Plane, type: string) => Range | undefined}
 */
function rangeOf(plane, type) {
  const chosen = rangeChosen(plane, type),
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
  return `range=${range.join(":")}${map}${choices.log && " scale=log"}${choices.invert && " invert"}`;
}

/** @type {(view: View, range?: Range) => void} */
function request(view, range) {
  const { plane, visible, zoom } = view,
    of = { path: choices.path, version },
    scale = choices.log && " scale=log";
  const [width, height] = [visible.width, visible.height].map((size) =>
    Math.ceil(size * zoom * devicePixelRatio)
  );
  const share = Math.sqrt(SAMPLE_SIZE / plane.width / plane.height), at = stage.elementPointedAt(view);
  const sampled = [plane.width, plane.height].map((size) => clamp(Math.ceil(size * share), 1, SAMPLE_SIZE))
    .join("x");
  sample.want(of, `${plane.options} fit=${sampled} range=0.1%:99.9%${scale}`, choices.log);
  if (plane.isPlot) {
    const first = Math.max(visible.x - 1, 0),
      box = { ...visible, x: first, width: Math.min(visible.width + 2, plane.width - first) };
    outline.want(of, `${cropOf(plane, box)} fit=${width + 2}x1 range=auto${scale}`, box);
  } else if (range) {
    frame.want(of, `${cropOf(plane, visible)} fit=${width}x${height} ${colouring(plane, range)}`, visible);
  }
  if (!plane.isPlot && zoom >= NUMBERS_ZOOM) numbers.want(of, cropOf(plane, visible), visible);
  else numbers.clear();
  if (at) value.want(of, cropOf(plane, { ...at, width: 1, height: 1 }), placeName(plane, at));
  else value.clear();
  stats.want(of, "", null);
}

/**
 * An element's index, as NumPy and slices spell it.
 * @type {(plane: Plane, at: {x: number, y: number}) => string}
 */
function placeName({ isPlot, index, order }, { x, y }) {
  return `[${(isPlot ? [x] : [...index, ...order === "first" ? [":"] : [], y, x]).join(", ")}]`;
}

/** @type {(view?: View, range?: Range) => void} */
function drawStage(view, range) {
  const pen = freshPen(stage.canvas), at = view && stage.elementPointedAt(view);
  if (view && frame.latest) drawPicture(pen, view, frame.latest.wish, frame.latest.answer);
  if (view && numbers.latest) drawNumbers(pen, view, numbers.latest.wish, numbers.latest.answer);
  if (view && range && outline.latest) {
    drawPlot(pen, view, outline.latest.wish, outline.latest.answer, range, Boolean(choices.log), at?.x);
  } else if (view && at && stage.keysPoint()) drawMarker(pen, view, at);
  const percent = view ? view.zoom * devicePixelRatio * 100 : 100;
  label("zoom", `${percent >= 10 ? Math.round(percent) : brief(percent, 2)}%`);
  label("place", value.latest?.wish ?? "");
  element("value").textContent = value.latest?.answer[0] ?? "";
  const problem = trouble || (info && obstacleIn(info)) || frame.error || outline.error || sample.error;
  label("message", problem || (choices.path ? "" : "Buffers will show here as they are made."));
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

function drawStats() {
  const facts = stats.latest?.answer;
  /** @param {string} name */
  const row = (name) => {
    const exact = facts?.[name.toLowerCase()] ?? "", counted = ["count", "NaN", "inf"].includes(name);
    const className = counted && name !== "count" && Number(exact) ? "marked" : "";
    let text = exact.length > 10 ? brief(Number(exact), 7) : exact;
    if (exact && counted) text = Number(exact).toLocaleString("en");
    return [
      make("dt", { className }, name === "count" ? "finite" : name),
      make("dd", { className, id: name.toLowerCase(), title: exact }, text),
    ];
  };
  if (stats.error) rebuild("stats", stats.error, () => [make("dt", { className: "wide" }, stats.error)]);
  else rebuild("stats", [facts], () => ["min", "max", "mean", "std", "count", "NaN", "inf"].flatMap(row));
}

/** @type {(plane?: Plane, range?: Range) => void} */
function drawControls(plane, range) {
  /** @type {(id: string, pressed: unknown) => void} */
  const press = (id, pressed) => element(id).setAttribute("aria-pressed", String(Boolean(pressed)));
  for (const id of ["auto", "full"]) press(id, plane && info && rangeChosen(plane, info.type) === id);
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
  label("sampled", partial ? "from a sample" : "");
  drawContrast(taken, range, coloured);
  const picture = plane && range && !plane.isPlot ? `${plane.options} ${colouring(plane, range)}` : "";
  for (const [route, extension, options] of [["npy", ".npy"], ["picture", ".png", picture], ["bytes", ""]]) {
    Object.assign(element(`save-${route}`), {
      hidden: !info || (route === "picture" && !picture),
      href: address(route, choices.path, options),
      download: readable(choices.path).split("/").pop() + extension,
    });
  }
}

function drawHeading() {
  const [done, rounds] = (info?.progress ?? "").split("/").map(Number);
  document.title = `${readable(choices.path) || "gpufs"} – gpufs view`;
  label("name", readable(choices.path));
  element("form").textContent = info
    ? `${formName(info.type, info.shape)}  ·  ${sizeName(Number(info.bytes))}`
    : "";
  label("progress", rounds ? `round ${done.toLocaleString("en")} of ${rounds.toLocaleString("en")}` : "");
  element("attached").hidden = info?.attached !== "yes";
}

function draw() {
  scheduled = false;
  const plane = currentPlane();
  drawHeading();
  drawSliders(plane);
  const view = plane && stage.viewOf(plane),
    now = `${choices.path} ${info?.type} ${info?.shape} ${plane?.order}`;
  if (now !== layout) feeds.forEach((feed) => feed.clear());
  layout = now;
  const range = info && plane && rangeOf(plane, info.type);
  if (view) request(view, range);
  drawStage(view, range);
  drawControls(plane, range);
  drawStats();
}

/** A hidden page gets no animation frames, and so asks for nothing. */
function update() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

const visible = () => new Promise(requestAnimationFrame);

/** @type {(path: string, signal: AbortSignal) => Promise<void>} */
async function follow(path, signal) {
  for (let seen = ""; !signal.aborted; await visible()) {
    const attached = info?.attached === "yes", due = sleep(attached ? ATTACHED_EVERY : 0);
    try {
      const response = await ask(address("info", path), attached ? "" : seen, signal);
      const facts = response.status === 304 ? info : await pairsIn(response);
      signal.throwIfAborted();
      [info, trouble, seen] = [facts, "", response.headers.get("ETag") ?? ""];
      // What has failed is tried again, once for each answer here.
      version = attached || feeds.some((feed) => feed.error) ? String(Date.now()) : seen;
      update();
      await due;
    } catch (error) {
      if (signal.aborted) return;
      [info, seen] = [undefined, ""];
      trouble = error instanceof TypeError
        ? "gpufs view has stopped, or cannot be reached."
        : /** @type {Error} */ (error).message;
      update();
      await sleep(500);
    }
  }
}

async function followDevice() {
  const directory = choices.path.replace(/\/?[^/]*$/, "");
  const facts = await ask(address("directory", directory)).then(pairsIn, () => undefined);
  label("connection", facts ? "live" : "offline");
  element("connection").classList.toggle("lost", !facts);
  element("device").hidden = !facts?.used;
  if (facts) label("root", readable(facts.root));
  if (!facts?.used) return;
  label("device-name", facts.name);
  label("device-used", `${sizeName(Number(facts.used))} of ${sizeName(Number(facts.size))}`);
  Object.assign(element("device-bar"), { max: Number(facts.size), value: Number(facts.used) });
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
    [info, trouble] = [undefined, ""];
    if (choices.path) follow(choices.path, followed.stop.signal);
    markChosen();
  }
  update();
});

addEventListener("hashchange", readChoices);
stage.start(currentView, update);
readChoices();
loadColourMaps().then(update);

// A large tree is listed less often.
for (;; await visible()) {
  const start = Date.now();
  await refreshTree();
  await followDevice();
  await sleep(Math.max(1000, 10 * (Date.now() - start)));
}
