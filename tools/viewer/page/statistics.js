// The tables of statistics.

import { make, rebuild } from "./dom.js";
import { brief } from "./numbers.js";

/**
 * @param {string} id of the list
 * @param {import("./server.js").Feed<null, Record<string, string>>} feed
 * @param {string} type of the buffer
 * @param {boolean} ignoring says that a value is ignored, which the server counts with NaN
 */
export function drawStatistics(id, feed, type, ignoring) {
  const facts = feed.latest?.answer, whole = /^([ui]\d|bool)/.test(type);
  const labels = { count: whole ? "count" : "finite", nan: "NaN" };
  if (ignoring) labels.nan = whole ? "ignored" : "NaN or ignored";
  const keys = ["min", "max", "mean", "std", "sum", "count"];
  if (ignoring || !whole) keys.push("nan");
  if (!whole) keys.push("inf");
  /** @param {string} key */
  const row = (key) => {
    const exact = facts?.[key] ?? "", counted = ["count", "nan", "inf"].includes(key);
    const className = (key === "inf" || (key === "nan" && !ignoring)) && Number(exact) ? "marked" : "";
    let text = /^-?\d{0,15}$|nan|inf/.test(exact) ? exact : brief(Number(exact), 7);
    if (exact && counted) text = Number(exact).toLocaleString("en");
    return [
      make("dt", { className }, /** @type {Record<string, string>} */ (labels)[key] ?? key),
      make("dd", { className, id: id.replace("stats", key), title: exact }, text),
    ];
  };
  if (feed.error) rebuild(id, feed.error, () => [make("dt", { className: "wide" }, feed.error)]);
  else rebuild(id, [facts, keys, labels], () => keys.flatMap(row));
}
