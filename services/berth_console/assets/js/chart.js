// Allocation and waiting over the whole log, by queue. It has the slider's scale, and choosing a time moves the slider.

import { ask, superseding } from "./api.js";
import { queueColour } from "./colours.js";
import { byId, fill, h } from "./dom.js";
import { clock, duration, number } from "./format.js";
import { go, route } from "./route.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const SVG = "http://www.w3.org/2000/svg";
const WIDTH = 1000;
const HEIGHT = 100;
const MAX_AGE_MS = 60000;
const PAGE = 20; // Intervals.
const LANES = [
  { key: "allocated", title: "Devices", unnamed: "other schedulers" },
  { key: "waiting", title: "Waiting", unnamed: "queue not recorded" },
];

export class Chart {
  #element = byId("chart");
  #nextSignal = superseding();
  #activity = null;
  #queue = "";
  #isLoading = false;
  #edges = []; // The times between the intervals, and at both ends.
  #cursor = null; // The time that the pointer or the keyboard is on.

  constructor() {
    const on = (type, listener) => this.#element.addEventListener(type, listener);
    on("pointermove", (event) => this.#point(this.#under(event)));
    on("pointerleave", () => this.#point(null));
    on("blur", () => this.#point(null));
    on("click", (event) => this.#choose(this.#under(event)));
    on("keydown", (event) => this.#press(event));
  }

  /** Asks again once the log has grown by about a pixel. */
  async load(now) {
    const { queue } = route();
    const [start, end] = this.#span;
    const isFresh = this.#activity && now - end < Math.min(MAX_AGE_MS, (end - start) / WIDTH);
    if (queue === this.#queue && (isFresh || this.#isLoading)) return;
    const signal = this.#nextSignal();
    [this.#queue, this.#isLoading] = [queue, true];
    const activity = await ask("activity", { queue }, signal).catch(() => this.#activity);
    if (signal.aborted) return;
    [this.#activity, this.#isLoading] = [activity, false];
    this.#edges = activity ? edgesOf(activity) : [];
    this.draw();
  }

  draw() {
    this.#element.setAttribute("aria-busy", !this.#activity);
    if (!this.#activity) return;
    const xs = this.#edges.map((time) => (WIDTH * this.#fraction(time)).toFixed(1));
    for (const { key } of LANES) {
      const tops = stacked(this.#activity[key]);
      const most = Math.max(0, ...(tops.at(-1) ?? []));
      // A trace of waiting must not fill its lane.
      const scale = Math.max(1, most);
      const areas = this.#activity[key].map(({ queue }, index) => area(xs, tops[index], scale, colourOf(queue)));
      fill(byId(`${key}-lane`), areas.reverse());
      byId(`${key}-scale`).textContent = most ? `peak ${number(most)}` : "none";
    }
    this.#place("chosen", Date.parse(route().at) || null);
    if (this.#cursor !== null) this.#point(this.#cursor);
  }

  get #span() {
    return [this.#edges[0], this.#edges.at(-1)];
  }

  #fraction(time) {
    const [start, end] = this.#span;
    return Math.min(1, Math.max(0, (time - start) / (end - start || 1)));
  }

  #intervalAt(time) {
    return Math.max(0, this.#edges.slice(0, -1).findLastIndex((edge) => edge <= time));
  }

  #under({ clientX }) {
    const { left, width } = this.#element.getBoundingClientRect();
    const [start, end] = this.#span;
    return this.#activity && start + (end - start) * Math.min(1, Math.max(0, (clientX - left) / width));
  }

  #place(name, time) {
    const line = this.#element.querySelector(`.${name}`);
    line.hidden = time === null;
    line.style.left = `${100 * this.#fraction(time)}%`;
    return line;
  }

  #point(time) {
    this.#cursor = time;
    const line = this.#place("pointed", time);
    if (time === null) return hideTooltip();
    const index = this.#intervalAt(time);
    showTooltip(readout(this.#activity, index, this.#edges.slice(index, index + 2)), line.getBoundingClientRect());
  }

  #choose(time) {
    if (time !== null) go({ at: new Date(time).toISOString() }, { replace: Boolean(route().at) });
  }

  #press(event) {
    if (!this.#activity || event.altKey) return;
    const last = this.#edges.length - 2;
    const from = this.#intervalAt(this.#cursor ?? (Date.parse(route().at) || Infinity));
    const steps = { ArrowLeft: -1, ArrowRight: 1, PageUp: -PAGE, PageDown: PAGE, Home: -last, End: last };
    if (event.key === "Enter") this.#choose(this.#cursor);
    else if (event.key in steps) {
      const to = Math.min(last, Math.max(0, from + steps[event.key]));
      this.#point((this.#edges[to] + this.#edges[to + 1]) / 2);
    } else return;
    event.preventDefault();
  }
}

const colourOf = (queue) => (queue === null ? "var(--cordoned)" : queueColour(queue));

function edgesOf({ start, end, step_seconds: seconds }) {
  // The log has microseconds, so the millisecond in which it starts is still before it.
  const [first, last, step] = [Date.parse(start), Date.parse(end), 1000 * seconds];
  const count = Math.floor(last / step) - Math.floor(first / step);
  return [first + 1, ...Array.from({ length: count }, (_, index) => (Math.floor(first / step) + index + 1) * step), last];
}

/** For each series, its sum with those before it. */
function stacked(series) {
  let below = [];
  return series.map(({ means }) => (below = means.map((mean, index) => mean + (below[index] ?? 0))));
}

function area(xs, tops, scale, colour) {
  // The least that waited is still seen.
  const heightOf = (top) => (top ? Math.max(HEIGHT / 16, (HEIGHT * top) / scale) : 0);
  const steps = tops.map((top, index) => `V${(HEIGHT - heightOf(top)).toFixed(1)}H${xs[index + 1]}`);
  const path = document.createElementNS(SVG, "path");
  path.setAttribute("d", `M0 ${HEIGHT}${steps.join("")}V${HEIGHT}Z`);
  path.style.fill = colour;
  return path;
}

function readout(activity, index, [since, until]) {
  const rows = new Map();
  for (const { key, unnamed } of LANES) {
    for (const { queue, means } of activity[key].filter((each) => each.means[index] >= 0.005)) {
      const name = queue === null ? "other queues" : queue || unnamed;
      rows.set(name, { ...rows.get(name), queue, [key]: means[index] });
    }
  }
  const row = ([name, values]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, h("i.swatch", { style: { background: colourOf(values.queue) } }), name),
      LANES.map(({ key }) => (values[key] ? h("td", {}, number(values[key])) : h("td.quiet", {}, "–"))),
    );
  const head = h("tr.detail", {}, h("th", {}, "Queue"), LANES.map(({ title }) => h("td", {}, title)));
  return [
    h("p", {}, h("span.name", {}, clock(since)), h("span.detail", {}, ` · mean of ${duration(until - since)}`)),
    rows.size ? h("table", {}, head, [...rows].map(row)) : h("p.quiet", {}, "Nothing ran on a device, or waited."),
  ];
}
