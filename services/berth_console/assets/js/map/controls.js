// The map's choices of grouping and size.

import { byId, fill, h } from "../dom.js";
import { capitalised, number } from "../format.js";
import { link, route } from "../route.js";
import { SIZE_NAMES, groupingName, hasTopology, sizeName } from "./layout.js";

export function showControls(cluster) {
  const { by, size } = route();
  fill(
    byId("map-controls"),
    h("span.quiet", {}, number(cluster.nodes.length)),
    hasTopology(cluster) && choice("Group by", "by", ["topology", "model"], groupingName(cluster, by)),
    choice("Size", "size", SIZE_NAMES, sizeName(cluster, size)),
  );
}

function choice(label, key, values, current) {
  const option = (value) => link("a", { [key]: value }, { "aria-current": value === current }, capitalised(value));
  return h("nav.choice", { "aria-label": label }, values.map(option));
}
