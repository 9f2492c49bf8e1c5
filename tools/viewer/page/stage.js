// Where a plane lies on the canvas, and moving it by mouse, touch and keys. Sizes on the canvas are CSS pixels.

import { element } from "./dom.js";
import { choices, choose } from "./model.js";
import { clamp } from "./numbers.js";

/** @typedef {import("./model.js").Plane} Plane */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {ReturnType<typeof viewOf>} View */

const ZOOM_MAX = 400;

export const canvas = /** @type {HTMLCanvasElement} */ (element("canvas"));

/**
 * `zoom` is the pixels that an element takes, and `left` and `top` are where the first element starts.
 * @param {Plane} plane
 */
export function viewOf(plane) {
  const margin = plane.isPlot
    ? { left: 68, right: 20, top: 20, bottom: 36 }
    : { left: 0, right: 0, top: 0, bottom: 0 };
  const width = Math.max(canvas.clientWidth - margin.left - margin.right, 1);
  const height = Math.max(canvas.clientHeight - margin.top - margin.bottom, 1);
  const area = { x: margin.left, y: margin.top, width, height };
  const fitting = plane.isPlot
    ? width / plane.width
    : Math.min(0.96 * Math.min(width / plane.width, height / plane.height), ZOOM_MAX);
  const limits = [
    plane.isPlot ? fitting : Math.min(fitting / 2, 1 / devicePixelRatio),
    Math.max(fitting, ZOOM_MAX),
  ];
  const zoom = clamp(Number(choices.zoom) || fitting, limits[0], limits[1]);
  /** @type {(chosen: string, size: number) => number} */
  const centre = (chosen, size) =>
    clamp(Number.isFinite(parseFloat(chosen)) ? parseFloat(chosen) : size / 2, 0, size);
  const x = centre(choices.x, plane.width), y = centre(choices.y, plane.height);
  const left = area.x + width / 2 - x * zoom, top = area.y + height / 2 - y * zoom;
  /** @type {(middle: number, pixels: number, size: number) => number[]} */
  const span = (middle, pixels, size) => {
    const first = clamp(Math.floor(middle - pixels / 2 / zoom), 0, size - 1);
    return [first, clamp(Math.ceil(middle + pixels / 2 / zoom), first + 1, size) - first];
  };
  const across = span(x, width, plane.width), down = span(y, height, plane.height);
  const visible = { x: across[0], y: down[0], width: across[1], height: down[1] };
  return { plane, area, limits, zoom, x, y, left, top, visible };
}

/** @type {() => View | undefined} */
let current = () => undefined;

/**
 * Where the pointer is, or "centre" once keys have moved the view.
 * @type {Point | "centre" | undefined}
 */
let pointer;

/** @param {View} view */
export function elementPointedAt(view) {
  if (!pointer) return undefined;
  const exact = pointer === "centre"
    ? view
    : { x: (pointer.x - view.left) / view.zoom, y: (pointer.y - view.top) / view.zoom };
  const x = Math.floor(exact.x), y = view.plane.isPlot ? 0 : Math.floor(exact.y);
  return x >= 0 && y >= 0 && x < view.plane.width && y < view.plane.height ? { x, y } : undefined;
}

export const keysPoint = () => pointer === "centre";

/**
 * Zooms by a factor about a point, and then moves by some pixels.
 * @param {number} factor
 * @param {Point} [about]
 */
export function move(factor, about, by = { x: 0, y: 0 }) {
  const view = current();
  if (!view) return;
  const { area, plane } = view, zoom = clamp(view.zoom * factor, view.limits[0], view.limits[1]);
  const shift = 1 / view.zoom - 1 / zoom, decimals = clamp(Math.ceil(Math.log10(zoom)) + 1, 1, 4);
  const x = view.x + (about ? about.x - area.x - area.width / 2 : 0) * shift - by.x / zoom;
  const y = view.y + (about ? about.y - area.y - area.height / 2 : 0) * shift - by.y / zoom;
  choose({
    zoom: String(Number(zoom.toPrecision(6))),
    x: clamp(x, 0, plane.width).toFixed(decimals),
    y: plane.isPlot ? "" : clamp(y, 0, plane.height).toFixed(decimals),
  });
}

export const fit = () => choose({ zoom: "", x: "", y: "" });
export const actualSize = () => move(1 / devicePixelRatio / (current()?.zoom ?? 1));

/** @type {(x: number, y: number, byElement: boolean) => void} */
export function nudge(x, y, byElement) {
  const zoom = current()?.zoom ?? 1, pixels = byElement ? zoom : Math.max(zoom, 60);
  pointer = "centre";
  move(1, undefined, { x: -x * pixels, y: -y * pixels });
}

/** Whether the next drag makes a box, as one with Shift does. */
let selecting = false;
/**
 * The element at which such a drag began.
 * @type {Point | undefined}
 */
let anchor;

export const isSelecting = () => selecting;

export function toggleSelecting() {
  selecting = !selecting;
  choose({});
}

/** @param {Point} point */
function dragBox(point) {
  const view = current();
  if (!view) return;
  const x = clamp(Math.floor((point.x - view.left) / view.zoom), 0, view.plane.width - 1);
  const y = clamp(Math.floor((point.y - view.top) / view.zoom), 0, view.plane.height - 1);
  anchor ??= { x, y };
  const corners = [
    Math.min(x, anchor.x),
    Math.min(y, anchor.y),
    Math.max(x, anchor.x) + 1,
    Math.max(y, anchor.y) + 1,
  ];
  choose({ box: corners.join() });
}

/** @param {MouseEvent} event */
function pointOf({ clientX, clientY }) {
  const { left, top } = canvas.getBoundingClientRect();
  return { x: clientX - left, y: clientY - top };
}

/**
 * @param {() => View | undefined} view
 * @param {() => void} pointed
 */
export function start(view, pointed) {
  current = view;
  /** @type {Map<number, Point>} */
  const fingers = new Map();
  const grip = () => {
    const [one, other = one] = fingers.values();
    return {
      x: (one.x + other.x) / 2,
      y: (one.y + other.y) / 2,
      spread: Math.hypot(one.x - other.x, one.y - other.y) || 1,
    };
  };
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointer = pointOf(event);
    if (event.shiftKey || selecting) dragBox(pointer);
    else fingers.set(event.pointerId, pointer);
    pointed();
  };
  canvas.onpointermove = (event) => {
    pointer = pointOf(event);
    if (anchor) return dragBox(pointer);
    if (!fingers.has(event.pointerId)) return pointed();
    const before = grip();
    fingers.set(event.pointerId, pointer);
    const after = grip();
    move(after.spread / before.spread, before, { x: after.x - before.x, y: after.y - before.y });
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    fingers.delete(event.pointerId);
    if (anchor) [anchor, selecting] = [undefined, false];
    pointed();
  };
  canvas.onpointerleave = (event) => {
    if (event.pointerType === "mouse") pointer = undefined;
    pointed();
  };
  canvas.ondblclick = fit;
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    // A pinch on a touchpad comes as a wheel with Ctrl, in far smaller steps.
    let step = event.ctrlKey ? 5 : 1;
    if (event.deltaMode) step = 30;
    move(Math.exp(-clamp(event.deltaY * step, -200, 200) / 400), pointOf(event));
  }, { passive: false });
  new ResizeObserver(pointed).observe(canvas);
}
