// Sums over nodes, in devices.

export const WHOLE = 1000;

export const filledOf = (cell) => cell.fills.reduce((sum, [, thousandths]) => sum + thousandths, 0);
const usedOf = (cell) => cell.fills.reduce((sum, [, thousandths, held]) => sum + (held ? 0 : thousandths), 0);

export const isFaulty = (cell) => cell.mark === "fault";

/** What the summary can narrow the map to, as a test of a device. */
export const CONDITIONS = new Map([
  ["idle", (cell) => !cell.mark && !cell.fills.length],
  ["stranded", (cell) => cell.mark === "stranded"],
  ["fault", isFaulty],
]);

export function tally(nodes) {
  const sums = { devices: 0, used: 0, idle: 0, idleNodes: 0, stranded: 0, faults: 0, faultyNodes: 0 };
  const isIdle = CONDITIONS.get("idle");
  for (const { cells, fault } of nodes) {
    const before = { idle: sums.idle, faults: sums.faults };
    for (const cell of cells) {
      sums.used += usedOf(cell) / WHOLE;
      sums.idle += isIdle(cell);
      sums.faults += isFaulty(cell);
      if (cell.mark === "stranded") sums.stranded += 1 - filledOf(cell) / WHOLE;
    }
    sums.devices += cells.length;
    sums.idleNodes += cells.length > 0 && sums.idle - before.idle === cells.length;
    sums.faultyNodes += Boolean(fault) || sums.faults > before.faults;
  }
  return sums;
}
