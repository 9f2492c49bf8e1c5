// Numbers as people read them, and as places along a scale.

/** @typedef {[number, number]} Range */

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @param {number} value */
export function brief(value, digits = 5) {
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e10) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return size >= 1e10 || size < 1e-4 ? rounded.toExponential() : String(rounded);
}

/**
 * How many digits tell apart the values in a range.
 * @param {Range} range
 */
export function digitsFor([low, high]) {
  return clamp(4 + Math.floor(Math.log10(Math.max(-low, high) / (high - low))) || 4, 4, 17);
}

/** @param {number} bytes */
export function sizeName(bytes) {
  const unit = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return unit ? `${Number((bytes / 1024 ** unit).toFixed(1))} ${"KMGTP"[unit - 1]}iB` : `${bytes} B`;
}

/**
 * Converts between values and shares of a range, which are 0 at its low end and 1 at its high end.
 * @param {Range} range
 * @param {boolean} log
 */
export function scaleOf(range, log) {
  // Halving keeps the widest ranges finite.
  /** @type {(value: number) => number} */
  const warp = log ? (value) => Math.log(Math.max(value, 0)) : (value) => value / 2;
  const [low, high] = range.map(warp);
  return {
    /** @param {number} value */
    share: (value) => (warp(value) - low) / (high - low),
    /** @param {number} share */
    value: (share) => log ? Math.exp(low + share * (high - low)) : 2 * (low + share * (high - low)),
  };
}

/**
 * At most about `count` round values in a range, none closer than `finest`.
 * @param {Range} range
 * @param {number} count
 */
export function ticks([low, high], count, finest = 0) {
  const least = Math.max((high - low) / count, finest), power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10),
    first = Math.ceil(low / step);
  return Array.from(
    { length: clamp(Math.floor(high / step) - first + 1, 0, count + 1) },
    (_, i) => (first + i) * step,
  );
}
