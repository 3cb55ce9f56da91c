// What the node under the pointer, or under the keyboard's cursor, holds.

import { swatch } from "../colours.js";
import { h } from "../dom.js";
import { capitalised, number, percent } from "../format.js";
import { WHOLE, tally } from "./tally.js";

export function describeNode(node, path) {
  const { devices, idle, stranded, faults } = tally([node]);
  const byQueue = new Map();
  const heldFor = new Set();
  for (const [queue, thousandths, held] of node.cells.flatMap((cell) => cell.fills)) {
    if (held) heldFor.add(queue);
    else byQueue.set(queue, (byQueue.get(queue) ?? 0) + thousandths / WHOLE);
  }
  const row = (mark, label, count) => count > 0 && h("li", {}, mark, label, h("span", {}, number(count)));
  const kind = devices ? `${devices} × ${node.model}` : "no devices";
  return [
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
  ];
}
