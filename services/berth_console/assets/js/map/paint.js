// Paints tiles: one for each node, with a cell for each device that fills from the bottom.

import { queueVariable, resolve } from "../colours.js";
import { percent } from "../format.js";
import { WHOLE, filledOf, isFaulty } from "./tally.js";

export const MARGIN = 2; // Around a sheet, for outlines.
const FADED = 0.13;
const PALE = 0.4; // What is held, and what runs on a cordoned device.
const DETAILED_FROM = 8; // Pixels of width that a cell needs for more than a colour.
const CAPTIONED_FROM = 60;

/** `view` has `namesModels`, the `outlined` nodes, and `queues` and `condition`, which if set fade all else. */
export function paint(canvas, sheet, view) {
  canvas.width = (sheet.width + 2 * MARGIN) * devicePixelRatio;
  canvas.height = (sheet.height + 2 * MARGIN) * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.translate(MARGIN, MARGIN);
  if (sheet.size.label) context.font = "500 12px Inter, system-ui, sans-serif";
  sheet.nodes.forEach((node, index) => paintTile(context, sheet, node, sheet.origin(index), view));
}

function paintTile(context, { size, columns, tile }, node, [left, top], view) {
  const [width, height] = size.cell;
  node.cells.forEach((cell, index) => {
    const x = left + (index % columns) * (width + size.seam);
    const y = top + size.label + Math.floor(index / columns) * (height + size.seam);
    paintCell(context, cell, [x, y, width, height], view);
  });
  if (!node.cells.length) paintCpu(context, node, [left, top + size.label, tile[0], tile[1] - size.label], view);
  context.globalAlpha = 1;
  if (size.label) {
    context.fillStyle = resolve(node.fault ? "--bad" : "--text");
    context.fillText(shortened(context, node.name, tile[0]), left, top + 13);
    const modelWidth = context.measureText(node.model).width;
    context.fillStyle = resolve("--quiet");
    if (view.namesModels && context.measureText(`${node.name}  `).width + modelWidth < tile[0]) {
      context.fillText(node.model, left + tile[0] - modelWidth, top + 13);
    }
  }
  // One red cell of a few pixels would be lost among thousands.
  const hidesFault = width < DETAILED_FROM && !view.queues && !view.condition && node.cells.some(isFaulty);
  const isOutlined = view.outlined.includes(node.name);
  if (isOutlined || hidesFault) {
    context.strokeStyle = resolve(isOutlined ? "--text" : "--fault");
    context.lineWidth = 2;
    context.strokeRect(left - 1, top + size.label - 1, tile[0] + 2, tile[1] - size.label + 2);
  }
}

function paintCell(context, cell, [x, y, width, height], { queues, condition }) {
  const strength = !condition || condition(cell) ? 1 : FADED;
  const isFault = isFaulty(cell);
  const isCordoned = cell.mark === "cordoned";
  const isDetailed = width >= DETAILED_FROM;
  // The least that is in use, or that is stranded, still gets a pixel.
  const used = filledOf(cell);
  const filled = Math.min(height - (cell.mark === "stranded"), Math.ceil((height * used) / WHOLE));
  const ground = cell.mark ? `--${cell.mark}` : condition?.(cell) ? "--good" : "--idle";
  const depth = isFault || isCordoned ? height : height - filled;
  box(context, ground, queues && cell.mark ? FADED : strength, x, y, width, depth);
  if (isFault) return isDetailed && cross(context, x, y, width, height);
  if (cell.mark === "stranded" && isDetailed) hatch(context, x, y, width, height - filled);
  let [sum, bottom] = [0, y + height];
  for (const [queue, thousandths, held] of cell.fills) {
    sum += thousandths;
    const top = y + height - Math.round((filled * sum) / (used || 1));
    const alpha = (condition || (queues && !queues.has(queue)) ? FADED : 1) * (held || isCordoned ? PALE : 1);
    box(context, queueVariable(queue), alpha, x, top, width, bottom - top);
    bottom = top;
  }
  if (width >= CAPTIONED_FROM) caption(context, used, x + 7, y + height - 8, filled > 22 && !condition);
  if (cell.fills.some(([, , held]) => held)) {
    const side = 2 * Math.ceil(width / 10);
    box(context, "--card", 1, x + (width - side) / 2, y + Math.floor((height - side) / 2), side, side);
  }
}

/** A node without devices is one bar, of its CPUs. */
function paintCpu(context, node, [x, y, width, height], { queues, condition }) {
  const mark = node.fault ? "fault" : node.cordoned ? "cordoned" : "";
  const strength = queues || (condition && !(mark && condition({ mark, fills: [] }))) ? FADED : 1;
  box(context, `--${mark || "idle"}`, strength, x, y, width, height);
  const filled = mark ? 0 : Math.ceil((height * node.cpu_thousandths) / WHOLE);
  box(context, "--foreign", strength, x, y + height - filled, width, filled);
}

function caption(context, used, x, y, isOnFill) {
  context.globalAlpha = 1;
  context.fillStyle = resolve(isOnFill ? "--card" : "--text");
  context.fillText(percent(used, WHOLE), x, y);
}

function box(context, variable, alpha, x, y, width, height) {
  if (height <= 0) return;
  context.globalAlpha = alpha;
  context.fillStyle = resolve(variable);
  context.fillRect(x, y, width, height);
}

function cross(context, x, y, width, height) {
  const [middleX, middleY, arm] = [x + width / 2, y + height / 2, width / 4];
  const lines = [arm, -arm].map((rise) => [middleX - arm, middleY - rise, middleX + arm, middleY + rise]);
  strokes(context, width > 20 ? 2 : 1, lines);
}

function hatch(context, x, y, width, height) {
  const lines = [];
  for (let reach = 5; reach < width + height; reach += 6) {
    const [down, along] = [Math.min(reach, height), Math.min(reach, width)];
    lines.push([x + reach - down, y + down, x + along, y + reach - along]);
  }
  strokes(context, 0.8, lines);
}

function strokes(context, width, lines) {
  context.strokeStyle = resolve("--card");
  context.lineWidth = width;
  context.beginPath();
  for (const [fromX, fromY, toX, toY] of lines) {
    context.moveTo(fromX, fromY);
    context.lineTo(toX, toY);
  }
  context.stroke();
}

/** Names of nodes differ at their ends. */
function shortened(context, name, width) {
  let text = name;
  while (text.length > 2 && context.measureText(text).width > width) text = `…${text.slice(2)}`;
  return text;
}
