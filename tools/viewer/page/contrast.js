// The histogram, whose handles set the range, and the colour maps.

import { element, freshPen, make, rebuild, styled } from "./dom.js";
import { choices, choose } from "./model.js";
import { brief, clamp, digitsFor, scaleOf } from "./numbers.js";
import { ask } from "./server.js";

/** @typedef {import("./numbers.js").Range} Range */

const BINS = 72, INSET = 10, BAR = 10, REACH = 14;

const canvas = /** @type {HTMLCanvasElement} */ (element("histogram"));
const ends = ["low", "high"].map((id) => /** @type {HTMLInputElement} */ (element(id)));
const ignored = /** @type {HTMLInputElement} */ (element("ignore"));
const maps = new Map([["gray", ["#000", "#fff"]]]);

/** @type {{values: Float64Array, range: Range, domain: Range, counts: number[], key: string} | undefined} */
let shown;
/** @type {{end: number, from: number, range: Range} | undefined} */
let drag;

/** @param {Range} range */
function chooseRange(range) {
  const [low, high] = range.map((end) => Number(end.toPrecision(digitsFor(range))));
  const good = low < high && Number.isFinite(low) && Number.isFinite(high) && (!choices.log || low > 0);
  if (good) choose({ range: `${low}:${high}` });
  return good;
}

/**
 * The values that the histogram spans: the range, and the sample as far as that leaves the bulk of it some room.
 * @type {(sample: import("./server.js").Values, range: Range) => Range}
 */
function domainOf({ values, range: bulk }, range) {
  let [low, high] = range;
  const scale = scaleOf(bulk, Boolean(choices.log)), least = scale.value(-0.5), greatest = scale.value(1.5);
  for (const value of values) {
    if (!Number.isFinite(value) || (choices.log && value <= 0)) continue;
    low = Math.min(low, value < least ? least : value);
    high = Math.max(high, value > greatest ? greatest : value);
  }
  return [low, high];
}

/** @type {(values: Float64Array, domain: Range) => number[]} */
function count(values, domain) {
  const scale = scaleOf(domain, Boolean(choices.log)),
    whole = !choices.log && values.every((value) => Number.isInteger(value) || Number.isNaN(value));
  // Whole numbers would alias with bins that do not hold equally many of them.
  const span = Math.floor(domain[1] - domain[0]) + 1,
    bins = whole ? Math.ceil(span / Math.ceil(span / BINS)) : BINS;
  const counts = Array(bins || BINS).fill(0);
  for (const value of values) {
    const share = scale.share(value);
    if (share >= 0 && share <= 1) counts[Math.min(Math.floor(share * counts.length), counts.length - 1)]++;
  }
  return counts;
}

/** @type {(sample?: import("./server.js").Values, range?: Range, coloured?: boolean) => void} */
export function drawContrast(sample, range, coloured) {
  const pen = freshPen(canvas), width = canvas.clientWidth - 2 * INSET, floor = canvas.clientHeight - BAR - 2;
  for (const button of element("maps").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", String(button.value === choices.cmap));
  }
  ends.forEach((input, end) => {
    if (input === document.activeElement && !drag) return;
    input.value = range ? brief(range[end], digitsFor(range)) : "";
    input.setCustomValidity("");
  });
  if (!sample || !range) return shown = undefined;
  const key = `${range} ${choices.log} ${Boolean(drag)}`;
  if (shown?.values !== sample.values || shown.key !== key) {
    const domain = drag && shown ? shown.domain : domainOf(sample, range);
    shown = { values: sample.values, range, domain, counts: count(sample.values, domain), key };
  }
  const { counts, domain } = shown, tallest = Math.max(...counts, 1), step = width / counts.length;
  const [left, right] = range.map((end) => INSET + width * scaleOf(domain, Boolean(choices.log)).share(end));
  pen.fillStyle = styled("panel");
  pen.fillRect(left, 0, right - left, floor);
  pen.fillStyle = styled("dim");
  counts.forEach((number, bin) => {
    const x = INSET + bin * step, height = number && Math.max(Math.sqrt(number / tallest) * (floor - 10), 1);
    pen.globalAlpha = x + step > left && x < right ? 1 : 0.35;
    pen.fillRect(Math.round(x), floor - height, Math.round(INSET + (bin + 1) * step) - Math.round(x), height);
  });
  pen.globalAlpha = 1;
  const colours = maps.get(coloured ? choices.cmap : "gray") ?? [];
  const ramp = choices.invert
    ? pen.createLinearGradient(right, 0, left, 0)
    : pen.createLinearGradient(left, 0, right, 0);
  colours.forEach((colour, at) => ramp.addColorStop(at / (colours.length - 1), colour));
  pen.fillStyle = ramp;
  pen.fillRect(0, floor + 2, canvas.clientWidth, BAR);
  pen.fillStyle = styled("accent");
  for (const x of [left, right]) {
    pen.rect(x - 0.75, 0, 1.5, canvas.clientHeight);
    pen.roundRect(x - 3.5, floor / 2 - 10, 7, 20, 3);
  }
  pen.fill();
}

/** @param {PointerEvent} event */
const shareAt = (event) =>
  (event.clientX - canvas.getBoundingClientRect().left - INSET) / (canvas.clientWidth - 2 * INSET);

// A drag moves the nearer end, or from well between them, both.
canvas.addEventListener("pointerdown", (event) => {
  if (!shown) return;
  const from = shareAt(event),
    [low, high] = shown.range.map(scaleOf(shown.domain, Boolean(choices.log)).share);
  const between = Math.min(from - low, high - from) * canvas.clientWidth > REACH;
  drag = { end: between ? -1 : Number(from > (low + high) / 2), from, range: shown.range };
  canvas.setPointerCapture(event.pointerId);
});

canvas.addEventListener("pointermove", (event) => {
  if (!drag || !shown) return;
  const { end, from, range } = drag,
    scale = scaleOf(shown.domain, Boolean(choices.log)),
    share = clamp(shareAt(event), -1, 2);
  const [low, high] = range.map((value) => scale.value(scale.share(value) + share - from));
  if (end < 0) chooseRange([low, high]);
  else chooseRange(end ? [range[0], scale.value(share)] : [scale.value(share), range[1]]);
});

canvas.addEventListener("lostpointercapture", () => {
  drag = undefined;
  choose({});
});

for (const input of ends) {
  input.onchange = () => {
    const good = chooseRange([Number(ends[0].value || NaN), Number(ends[1].value || NaN)]);
    input.setCustomValidity(
      good ? "" : `Give two numbers, the low one first${choices.log ? " and above 0" : ""}.`,
    );
    input.reportValidity();
  };
}

ignored.onchange = () => {
  const text = ignored.value.trim(), good = Number.isFinite(Number(text));
  if (good) choose({ ignore: text ? String(Number(text)) : "none" });
  ignored.setCustomValidity(good ? "" : "Give a number, or nothing.");
  ignored.reportValidity();
};

for (const input of [...ends, ignored]) {
  // The keys are for the picture again.
  input.onkeyup = ({ key }) => key === "Enter" && input.validity.valid && element("canvas").focus();
}

/**
 * A value that marks a gap is nearly always the least or the greatest, so those are offered.
 * @type {(value: string, stats?: Record<string, string>) => void}
 */
export function drawIgnored(value, stats) {
  if (ignored === document.activeElement) return;
  ignored.value = value;
  ignored.setCustomValidity("");
  const extremes = stats ? [stats.min, stats.max] : [];
  rebuild("extremes", extremes, () => extremes.map((value) => make("option", { value })));
}

export function nextColourMap() {
  const names = [...maps.keys()];
  choose({ cmap: names[(names.indexOf(choices.cmap) + 1) % names.length] });
}

export async function loadColourMaps() {
  for (const line of (await (await ask("colours")).text()).trim().split("\n")) {
    const [name, ...colours] = line.split(" ");
    maps.set(name, colours);
  }
  for (const [cmap, colours] of maps) {
    const swatch = make("span");
    swatch.style.background = `linear-gradient(90deg, ${colours})`;
    element("maps").append(make("button", { value: cmap, onclick: () => choose({ cmap }) }, swatch, cmap));
  }
}
