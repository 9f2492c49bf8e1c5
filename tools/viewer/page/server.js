// Asking `gpufs view`. Paths stay percent-encoded throughout the page, since a name need not be text.

/**
 * @typedef {object} Values
 * @property {import("./numbers.js").Range} range
 * @property {number} width
 * @property {number} height
 * @property {number} channels
 * @property {Float64Array} values
 */

/** Milliseconds. */
const RETRY_AFTER = 500, LINGER = 300;

/** @param {string} path */
export function readable(path) {
  const letters = path.replace(/%([0-9A-F]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  return new TextDecoder().decode(Uint8Array.from(letters, (letter) => letter.charCodeAt(0)));
}

/** @type {(route: string, path: string, options?: string) => string} */
export const address = (route, path, options = "") =>
  `${route}?path=${path}&options=${encodeURIComponent(options)}`;

/**
 * The status is 304 if the answer is the one whose tag is `seen`. A refusal throws the server's words.
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function ask(url, seen = "", signal) {
  const response = await fetch(url, { headers: seen ? { "If-None-Match": seen } : {}, signal });
  if (response.status >= 400) throw new Error(await response.text());
  return response;
}

/**
 * @param {string} text of `key value` lines
 * @returns {Record<string, string>}
 */
export const pairsOf = (text) =>
  Object.fromEntries([...text.matchAll(/^(\S+) (.*)$/gm)].map((match) => match.slice(1)));

/** @param {Response} response */
export const pairsIn = async (response) => pairsOf(await response.text());

/**
 * @param {Response} response
 * @returns {Promise<Values>}
 */
export async function valuesIn(response) {
  const all = new Float64Array(await response.arrayBuffer()), [low, high, width, height, channels] = all;
  return { range: [low, high], width, height, channels, values: all.subarray(5) };
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A browser has only six connections for all its tabs, so one that is hidden gives up its waits. */
let inSight = new AbortController();
document.addEventListener("visibilitychange", () => {
  inSight.abort();
  inSight = new AbortController();
});

/**
 * Asks a route that answers only when it has something other than what the page has seen. Each answer has a `text`,
 * or the `trouble`, or else neither, if nothing has changed for long.
 * @param {string} url
 * @returns {AsyncGenerator<{tag: string, text?: string, trouble?: string}>}
 */
export async function* changesOf(url, stop = new AbortController().signal) {
  for (let tag = ""; !stop.aborted; await new Promise(requestAnimationFrame)) {
    const signal = AbortSignal.any([stop, inSight.signal]);
    try {
      const response = await fetch(url, { headers: { "If-None-Match": tag }, signal });
      const text = await response.text();
      signal.throwIfAborted();
      tag = response.headers.get("ETag") ?? "";
      if (response.status === 304) yield { tag };
      else yield response.ok ? { tag, text } : { tag, trouble: text };
    } catch {
      if (signal.aborted) continue;
      tag = "";
      yield { tag, trouble: "gpufs view has stopped, or cannot be reached." };
    }
    if (!tag) await sleep(RETRY_AFTER);
  }
}

/**
 * Keeps one answer up to date. It has one request under way at most, and then asks for whatever is wanted by that time,
 * so a slow link or device skips frames and builds no queue.
 * @template Wish, Answer
 */
export class Feed {
  /** @type {{wish: Wish, answer: Answer} | undefined} */ latest;
  error = "";
  /** @type {{url: string, version: string, wish: Wish} | undefined} */ #wanted;
  #asked = { url: "", version: "" };
  #had = { url: "", tag: "" };
  #stop = new AbortController();
  #busy = false;
  #route;
  #decode;
  #arrived;
  #pause;

  /**
   * @param {string} route
   * @param {(response: Response) => Promise<Answer>} decode
   * @param {() => void} arrived
   * @param {number} pause the least milliseconds between two requests for the same thing
   */
  constructor(route, decode, arrived, pause = 0) {
    this.#route = route;
    this.#decode = decode;
    this.#arrived = arrived;
    this.#pause = pause;
  }

  /**
   * @param {{path: string, version: string}} buffer
   * @param {string} options
   * @param {Wish} wish comes back with the answer
   */
  want({ path, version }, options, wish) {
    this.#wanted = { url: address(this.#route, path, options), version, wish };
    if (!this.#busy) this.#run();
  }

  /** Gives up on an answer that is on its way, and forgets the last. If that `lingers`, it first has a moment to be replaced. */
  clear(lingers = false) {
    this.#stop.abort();
    this.#stop = new AbortController();
    this.#wanted = undefined;
    this.#asked = { url: "", version: "" };
    this.#had = { url: "", tag: "" };
    this.error = "";
    if (lingers) this.#expire(this.latest);
    else this.latest = undefined;
  }

  /** @param {unknown} stale */
  async #expire(stale) {
    await sleep(LINGER);
    if (this.latest === stale) this.latest = undefined;
    this.#arrived();
  }

  async #run() {
    this.#busy = true;
    for (let due = 0; this.#wanted;) {
      const { url, version, wish } = this.#wanted, { signal } = this.#stop;
      if (url === this.#asked.url && Date.now() < due) await sleep(Math.min(due - Date.now(), 30));
      else if (url === this.#asked.url && version === this.#asked.version) break;
      else {
        due = Date.now() + this.#pause;
        this.#asked = { url, version };
        await this.#fetch(url, wish, signal);
        this.#arrived();
      }
    }
    this.#busy = false;
  }

  /** @type {(url: string, wish: Wish, signal: AbortSignal) => Promise<void>} */
  async #fetch(url, wish, signal) {
    try {
      const response = await ask(url, url === this.#had.url ? this.#had.tag : "", signal);
      const latest = response.status === 304 ? this.latest : { wish, answer: await this.#decode(response) };
      signal.throwIfAborted();
      this.latest = latest;
      this.#had = { url, tag: response.headers.get("ETag") ?? "" };
      this.error = "";
    } catch (error) {
      if (!signal.aborted) this.error = /** @type {Error} */ (error).message;
    }
  }
}
