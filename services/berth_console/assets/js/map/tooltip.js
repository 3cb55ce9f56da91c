// What the node under the pointer, or under the keyboard's cursor, holds.

import { swatch } from "../colours.js";
import { byId, fill, h } from "../dom.js";
import { capitalised, number, percent } from "../format.js";
import { WHOLE, tally } from "./tally.js";

const OFFSET = 10;
const tooltip = byId("tooltip");

export function hideTooltip() {
  tooltip.hidden = true;
}

/** `tile` is the node's place in the window. */
export function showTooltip(node, path, tile) {
  const { devices, idle, stranded, faults } = tally([node]);
  const byQueue = new Map();
  const heldFor = new Set();
  for (const [queue, thousandths, held] of node.cells.flatMap((cell) => cell.fills)) {
    if (held) heldFor.add(queue);
    else byQueue.set(queue, (byQueue.get(queue) ?? 0) + thousandths / WHOLE);
  }
  const row = (mark, label, count) => count > 0 && h("li", {}, mark, label, h("span", {}, number(count)));
  const kind = devices ? `${devices} × ${node.model}` : "no devices";
  fill(
    tooltip,
    h("p.name", {}, node.name),
    h("p.detail", {}, [...path, kind, `CPU ${percent(node.cpu_thousandths, WHOLE)}`].join(" · ")),
    h(
      "ul",
      {},
      [...byQueue].map(([queue, count]) => row(swatch(queue), queue || "other schedulers", count)),
      row(h("i.swatch.idle"), "idle", idle),
      row(h("i.swatch.stranded"), `stranded: ${node.short_of ? `short of ${node.short_of}` : "too small"}`, stranded),
      row(h("i.swatch.fault"), "fault", faults),
    ),
    heldFor.size > 0 && h("p.quiet", {}, `Room is held for ${[...heldFor].join(", ")}`),
    node.fault && h("p.bad", {}, capitalised(node.fault)),
    node.cordoned && h("p.warning", {}, "Cordoned"),
  );
  tooltip.hidden = false;
  const fitsBelow = tile.bottom + OFFSET + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(tile.left, innerWidth - tooltip.offsetWidth - OFFSET))}px`;
  tooltip.style.top = `${fitsBelow ? tile.bottom + OFFSET : tile.top - OFFSET - tooltip.offsetHeight}px`;
}
