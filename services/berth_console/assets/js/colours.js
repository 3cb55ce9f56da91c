// Light and dark, and the colour of each queue.

import { byId, h } from "./dom.js";

const THEME_KEY = "berth-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const resolved = new Map();
let variableOf = new Map();

/** The server gives them out, so that they stay when queues come and go. */
export function colourQueues(colours) {
  variableOf = new Map(colours.map(({ queue, colour }) => [queue, `--queue-${colour}`]));
}

export const queueVariable = (queue) => variableOf.get(queue) ?? "--foreign";
export const queueColour = (queue) => `var(${queueVariable(queue)})`;
export const swatch = (queue) => h("i.swatch", { style: { background: queueColour(queue) } });

/** A canvas understands neither variables nor light-dark(). */
export function resolve(variable) {
  if (!resolved.has(variable)) {
    const probe = document.body.appendChild(h("i", { style: { color: `var(${variable})` } }));
    resolved.set(variable, getComputedStyle(probe).color);
    probe.remove();
  }
  return resolved.get(variable);
}

export function startTheme(onChange) {
  const { dataset } = document.documentElement;
  const apply = () => {
    dataset.theme = localStorage.getItem(THEME_KEY) ?? (prefersDark.matches ? "dark" : "light");
    resolved.clear();
    onChange();
  };
  prefersDark.addEventListener("change", apply);
  byId("theme").addEventListener("click", () => {
    const wantsDark = dataset.theme !== "dark";
    if (wantsDark === prefersDark.matches) localStorage.removeItem(THEME_KEY);
    else localStorage.setItem(THEME_KEY, wantsDark ? "dark" : "light");
    apply();
  });
  apply();
}
