// Which nodes stand together, and the geometry of their tiles.

// A size is the default for clusters of `upTo` nodes. The rest is in pixels, or in cells.
const SIZES = {
  small: { upTo: Infinity, cell: [4, 4], seam: 0, columns: 4, label: 0, gap: 2 },
  medium: { upTo: 1500, cell: [8, 9], seam: 1, columns: 4, label: 0, gap: 4 },
  large: { upTo: 60, cell: [24, 28], seam: 2, columns: 8, label: 19, gap: 14, minColumns: 4 },
  huge: { upTo: 6, cell: [92, 124], seam: 4, columns: 4, label: 21, gap: 20, minColumns: 2 },
};
// Browsers limit a canvas's size, and only the canvases in sight are painted.
const SHEET_HEIGHT = 600;
const NESTED_SHAPE = 2.5; // Width to height of a domain within another.
const INDENT = 8;
const natural = new Intl.Collator("en", { numeric: true }).compare;

export const SIZE_NAMES = Object.keys(SIZES);

export function sizeName(cluster, wanted) {
  if (SIZE_NAMES.includes(wanted)) return wanted;
  return SIZE_NAMES.findLast((name) => cluster.nodes.length <= SIZES[name].upTo);
}

export const hasTopology = (cluster) => Object.keys(cluster.domains).length > 0;
export const groupingName = (cluster, wanted) => (wanted !== "model" && hasTopology(cluster) ? "topology" : "model");

export function pathOf(cluster, node) {
  return Object.hasOwn(cluster.domains, node.name) ? cluster.domains[node.name] : [];
}

/** A tree of { name, nodes, own, children }, where `nodes` includes those of the children. */
export function group(cluster, grouping) {
  const branch = (name) => ({ name, nodes: [], own: [], children: new Map() });
  const root = branch("");
  for (const node of cluster.nodes) {
    const kind = node.cells.length ? `${node.cells.length} × ${node.model}` : "no devices";
    const path = grouping === "topology" ? pathOf(cluster, node) : [];
    let domain = root;
    for (const name of path.length ? path : [kind]) {
      if (!domain.children.has(name)) domain.children.set(name, branch(name));
      domain = domain.children.get(name);
      domain.nodes.push(node);
    }
    domain.own.push(node);
  }
  const capacity = (domain) => domain.nodes.reduce((sum, node) => sum + node.cells.length, 0);
  const order = (a, b) => (grouping === "model" && capacity(b) - capacity(a)) || natural(a.name, b.name);
  const sorted = (domain) => ({
    ...domain,
    own: domain.own.sort((a, b) => natural(a.name, b.name)),
    children: [...domain.children.values()].sort(order).map(sorted),
  });
  return sorted(root).children;
}

/** The nodes of one canvas, in a grid. */
export class Sheet {
  constructor(nodes, grid) {
    Object.assign(this, grid, { nodes });
    this.width = Math.min(nodes.length, this.across) * this.pitch[0] - this.size.gap;
    this.height = Math.ceil(nodes.length / this.across) * this.pitch[1] - this.size.gap;
  }

  origin(index) {
    return [(index % this.across) * this.pitch[0], Math.floor(index / this.across) * this.pitch[1]];
  }

  indexAt(x, y) {
    const index = Math.floor(y / this.pitch[1]) * this.across + Math.floor(x / this.pitch[0]);
    return index >= 0 && index < this.nodes.length ? index : null;
  }
}

/** `depth` is 0 for a domain within no other. */
export function sheetsOf(nodes, name, width, depth) {
  const size = SIZES[name];
  const cells = nodes.reduce((most, node) => Math.max(most, node.cells.length), 1);
  const room = Math.floor((width - depth * INDENT + size.seam) / (size.cell[0] + size.seam));
  // On a phone, a row of cells that is too wide is halved.
  const columns = Math.min(cells, size.columns <= room ? size.columns : size.columns / 2);
  const extent = (count, side) => count * (size.cell[side] + size.seam) - size.seam;
  const tile = [extent(Math.max(columns, size.minColumns ?? 1), 0), size.label + extent(Math.ceil(cells / columns), 1)];
  const pitch = tile.map((side) => side + size.gap);
  const fitting = Math.max(1, Math.floor((width - depth * INDENT + size.gap) / pitch[0]));
  // A power of two, so that the usual sizes of racks make full rows.
  const compact = 2 ** Math.round(Math.log2((NESTED_SHAPE * nodes.length * pitch[1]) / pitch[0]) / 2);
  const across = depth && !size.label ? Math.max(1, Math.min(fitting, compact)) : fitting;
  const perSheet = across * Math.ceil(SHEET_HEIGHT / pitch[1]);
  const grid = { size, columns, tile, pitch, across };
  return Array.from(
    { length: Math.ceil(nodes.length / perSheet) },
    (_, index) => new Sheet(nodes.slice(index * perSheet, (index + 1) * perSheet), grid),
  );
}
