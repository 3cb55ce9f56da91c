// Pieces that several panels use.

import { h } from "../dom.js";
import { clock } from "../format.js";
import { link } from "../route.js";

export const heading = (title, ...rest) => h("div.heading", {}, h("h2", {}, title), rest);
export const moreButton = (onclick) => onclick && h("button.more", { type: "button", onclick }, "Show more");
export const asWidth = (fraction) => `${(100 * Math.min(1, fraction || 0)).toFixed(2)}%`;

/** Takes the whole page to that moment. */
export function timeLink(time, reference) {
  return link("a.detail.end", { at: time }, { title: "Show the cluster at this moment" }, clock(time, reference));
}

export function gauge(label, text, fraction) {
  const bar = h("div.bar", {}, h("i", { style: { width: asWidth(fraction), background: "var(--queue-0)" } }));
  return h("div", {}, bar, h("p.detail", {}, `${label} ${text}`));
}
