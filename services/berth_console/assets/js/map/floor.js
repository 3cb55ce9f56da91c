// The map: domains are elements, and their nodes are painted on canvases, which is quick for thousands.

import { byId, h } from "../dom.js";
import { percent, plural } from "../format.js";
import { go, route } from "../route.js";
import { hideTooltip, showTooltip } from "../tooltip.js";
import { group, groupingName, pathOf, sheetsOf, sizeName } from "./layout.js";
import { MARGIN, paint } from "./paint.js";
import { CONDITIONS, tally } from "./tally.js";
import { describeNode } from "./tooltip.js";

const PADDING = 30;

export class FloorMap {
  #element = byId("map");
  #cluster = null;
  #view = null;
  #sheets = new Map(); // By canvas, in reading order.
  #inSight = new Set();
  #outlined = [];
  #cursor = null; // The name of the node that the keyboard is on, or was when it left the map.
  #sight = new IntersectionObserver((entries) => this.#onSight(entries), { root: this.#element, rootMargin: "300px" });

  constructor() {
    const on = (type, listener) => this.#element.addEventListener(type, listener);
    on("pointermove", (event) => this.#describe(this.#under(event)));
    on("pointerleave", hideTooltip);
    on("click", (event) => this.#open(this.#under(event)));
    on("keydown", (event) => this.#press(event));
    on("focus", () => this.#showCursor());
    on("blur", () => this.#showCursor());
    let width = this.#element.clientWidth;
    new ResizeObserver(() => {
      if (this.#cluster && width !== this.#element.clientWidth) this.show(this.#cluster);
      width = this.#element.clientWidth;
    }).observe(this.#element);
  }

  show(cluster) {
    const { by, size, queue, only } = route();
    const { scrollTop, clientWidth } = this.#element;
    const spare = [...this.#sheets.keys()].reverse();
    this.#cluster = cluster;
    this.#view = {
      queues: queue ? below(cluster.queues, queue) : null,
      condition: CONDITIONS.get(only),
      namesModels: groupingName(cluster, by) !== "model",
    };
    this.#sheets = new Map();
    const layOut = (domain, depth) => {
      const sheets = sheetsOf(domain.own, sizeName(cluster, size), clientWidth - PADDING, depth);
      return h(
        "section.domain",
        {},
        heading(domain, depth),
        sheets.map((sheet) => this.#canvasFor(sheet, spare.pop())),
        domain.children.length > 0 && h("div.domains", {}, domain.children.map((each) => layOut(each, depth + 1))),
      );
    };
    const domains = group(cluster, groupingName(cluster, by)).map((domain) => layOut(domain, 0));
    this.#element.replaceChildren(...(domains.length ? domains : [h("p.quiet", {}, "There are no nodes.")]));
    this.#element.scrollTop = scrollTop;
    for (const canvas of spare) {
      this.#sight.unobserve(canvas);
      this.#inSight.delete(canvas);
    }
    this.repaint();
  }

  /** If none of the nodes is in sight, the map scrolls to the first. */
  outline(names) {
    if (String(names) === String(this.#outlined)) return;
    this.#outlined = names;
    const { top, bottom } = this.#element.getBoundingClientRect();
    const spots = names.length ? this.#spots().filter(({ node }) => names.includes(node.name)) : [];
    if (spots.length && !spots.some(({ tile }) => tile.top >= top && tile.bottom <= bottom)) this.#reveal(spots[0]);
    this.repaint();
  }

  repaint() {
    for (const canvas of this.#inSight) this.#paint(canvas);
  }

  /** Canvases are used again, so that a live update does not flicker. */
  #canvasFor(sheet, canvas = h("canvas", { width: 0, height: 0 })) {
    const [width, height] = [sheet.width, sheet.height].map((side) => `${side + 2 * MARGIN}px`);
    Object.assign(canvas.style, { width, height, margin: `${-MARGIN}px ${-MARGIN}px ${sheet.size.gap - MARGIN}px` });
    this.#sheets.set(canvas, sheet);
    this.#sight.observe(canvas);
    return canvas;
  }

  #onSight(entries) {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting && this.#sheets.has(target)) {
        this.#inSight.add(target);
        this.#paint(target);
      } else {
        this.#inSight.delete(target);
        target.width = 0; // Frees its memory.
      }
    }
  }

  #paint(canvas) {
    const cursor = this.#element.matches(":focus-visible") ? this.#cursor : null;
    paint(canvas, this.#sheets.get(canvas), { ...this.#view, outlined: [cursor, ...this.#outlined] });
  }

  #spots() {
    return [...this.#sheets].flatMap(([canvas, sheet]) => {
      const corner = canvas.getBoundingClientRect();
      return sheet.nodes.map((_, index) => spot(sheet, index, corner));
    });
  }

  #under({ target, offsetX, offsetY }) {
    const sheet = this.#sheets.get(target);
    const index = sheet?.indexAt(Math.min(offsetX - MARGIN, sheet.width - 1), offsetY - MARGIN) ?? null;
    return index === null ? null : spot(sheet, index, target.getBoundingClientRect());
  }

  #describe(at) {
    if (at) showTooltip(describeNode(at.node, pathOf(this.#cluster, at.node)), at.tile);
    else hideTooltip();
  }

  #open(at) {
    if (at) {
      this.#cursor = at.node.name;
      go({ kind: "node", name: at.node.name });
    }
    hideTooltip();
  }

  #press(event) {
    const spots = this.#spots();
    const index = spots.findIndex((each) => each.node.name === this.#cursor);
    const moves = {
      ArrowLeft: () => spots[index - 1],
      ArrowRight: () => spots[index + 1],
      ArrowUp: () => neighbour(spots, spots[index], -1),
      ArrowDown: () => neighbour(spots, spots[index], +1),
      Home: () => spots[0],
      End: () => spots.at(-1),
    };
    const move = !event.altKey && moves[event.key];
    if (event.key === "Enter") this.#open(spots[index]);
    else if (move) this.#moveCursor(move() ?? spots[index] ?? spots[0]);
    else return;
    event.preventDefault();
  }

  #showCursor() {
    const isByKeyboard = this.#element.matches(":focus-visible");
    this.#describe(isByKeyboard && this.#spots().find((each) => each.node.name === this.#cursor));
    this.repaint();
  }

  #moveCursor(to) {
    this.#cursor = to?.node.name ?? null;
    if (to) this.#reveal(to);
    this.#describe(to);
    this.repaint();
  }

  #reveal({ tile }) {
    const { top, bottom } = this.#element.getBoundingClientRect();
    const before = this.#element.scrollTop;
    this.#element.scrollTop += Math.min(0, tile.top - top - PADDING) + Math.max(0, tile.bottom - bottom + PADDING);
    tile.y -= this.#element.scrollTop - before;
  }
}

function heading(domain, depth) {
  if (depth) return h("h3", {}, domain.name);
  const { devices, used, faults } = tally(domain.nodes);
  const faulty = faults > 0 && h("span.bad", {}, `${faults} faulty`);
  const facts = [plural(domain.nodes.length, "node"), devices && `${percent(used, devices)} allocated`].filter(Boolean);
  return h("h3", {}, domain.name, h("span", {}, facts.join(" · ")), faulty);
}

/** The queue and those below it. Parents come before their children. */
function below(queues, name) {
  return queues.reduce((names, queue) => (names.has(queue.parent) ? names.add(queue.name) : names), new Set([name]));
}

/** A node with its place in the window. */
function spot(sheet, index, corner) {
  const [x, y] = sheet.origin(index);
  return { node: sheet.nodes[index], tile: new DOMRect(corner.x + MARGIN + x, corner.y + MARGIN + y, ...sheet.tile) };
}

/** The nearest node above (-1) or below (+1). */
function neighbour(spots, from, direction) {
  const distance = ({ tile }) => Math.hypot(tile.x - from.tile.x, tile.y - from.tile.y);
  const candidates = from ? spots.filter(({ tile }) => direction * (tile.y - from.tile.y) >= 1) : [];
  return candidates.reduce((best, each) => (distance(each) < distance(best) ? each : best), candidates[0]);
}
