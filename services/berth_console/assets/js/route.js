// The address holds all that makes a view, so every view can be shared, and Back works.

import { h } from "./dom.js";

const KEYS = ["at", "kind", "name", "queue", "only", "by", "size", "resource"];
const listeners = [];

export function route() {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries(KEYS.map((key) => [key, given.get(key) ?? ""]));
}

export function queryOf(fields) {
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
  return `?${query}`.replaceAll("%3A", ":").replaceAll("%2F", "/");
}

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", queryOf({ ...route(), ...changes }));
  for (const listener of listeners) listener();
}

export function onRoute(listener) {
  listeners.push(listener);
  addEventListener("popstate", listener);
}

/** A real link, so that it can also be copied or opened in a new tab. */
export function link(selector, changes, attributes, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return h(selector, { href: queryOf({ ...route(), ...changes }), onclick, ...attributes }, ...children);
}

/** A name in angle brackets stands for one that the viewer may not see. */
export function subjectLink(kind, name, label = name) {
  return name.startsWith("<") ? h("span.quiet", {}, name) : link("a.name", { kind, name }, {}, label);
}
