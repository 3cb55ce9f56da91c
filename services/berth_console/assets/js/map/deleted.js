// The nodes that the map lacks, because they were deleted lately.

import { byId, fill, h } from "../dom.js";
import { clock } from "../format.js";
import { link } from "../route.js";

const DAY_MS = 86400000;
const NAMED = 6;

/** Those that took pods with them come first. */
export function showDeleted(removals, cluster, time) {
  const present = new Set(cluster.nodes.map((node) => node.name));
  const deleted = removals
    .filter((each) => time - Date.parse(each.time) < DAY_MS && !present.has(each.node))
    .filter((each, index, all) => all.findIndex(({ node }) => node === each.node) === index)
    .sort((a, b) => Boolean(b.jobs.length) - Boolean(a.jobs.length));
  const tag = ({ node, time: at, jobs }) =>
    link(`a.tag.${jobs.length ? "bad" : "quiet"}`, { kind: "node", name: node }, { title: clock(at) }, node);
  byId("deleted").hidden = !deleted.length;
  fill(
    byId("deleted"),
    h("span.quiet", {}, "Deleted in the last 24 h"),
    deleted.slice(0, NAMED).map(tag),
    deleted.length > NAMED && h("span.quiet", {}, "and more"),
  );
}
