// The one tooltip, which the map and the chart share. Screen readers announce it.

import { byId, fill } from "./dom.js";

const OFFSET = 10;
const tooltip = byId("tooltip");

export function hideTooltip() {
  tooltip.hidden = true;
}

/** `beside` is a rectangle in the window. */
export function showTooltip(content, beside) {
  fill(tooltip, content);
  tooltip.hidden = false;
  const fitsBelow = beside.bottom + OFFSET + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(beside.left, innerWidth - tooltip.offsetWidth - OFFSET))}px`;
  tooltip.style.top = `${fitsBelow ? beside.bottom + OFFSET : beside.top - OFFSET - tooltip.offsetHeight}px`;
}
