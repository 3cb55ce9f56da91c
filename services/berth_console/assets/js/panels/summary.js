// The figures above the map. Three of them narrow the map to what they count.

import { byId, fill, h } from "../dom.js";
import { number, percent, plural } from "../format.js";
import { tally } from "../map/tally.js";
import { link, route } from "../route.js";

const STRANDED = "Free, but nine in ten pods need more of a device, or more CPU or memory beside it, than is left";

export function showSummary({ nodes, queues }) {
  const sums = tally(nodes);
  const waiting = queues.filter((queue) => !queue.depth).reduce((sum, queue) => sum + queue.waiting_pods, 0);
  const crowded = queues.filter((it) => it.waiting_pods && !queues.some((each) => each.parent === it.name));
  fill(
    byId("summary"),
    h("div.card", {}, figure("Allocated", percent(sums.used, sums.devices), `${number(sums.used)} of ${plural(sums.devices, "device")}`)),
    filter("idle", figure("Idle devices", number(sums.idle), plural(sums.idleNodes, "whole node"))),
    filter("stranded", figure("Stranded", number(sums.stranded), `${percent(sums.stranded, sums.devices)} of devices`, sums.stranded && "warning"), STRANDED),
    filter("fault", figure("Faulty devices", number(sums.faults), `${plural(sums.faultyNodes, "node")} affected`, sums.faultyNodes && "bad")),
    h("div.card", {}, figure("Waiting pods", number(waiting), `in ${plural(crowded.length, "queue")}`)),
  );
}

function figure(label, value, note, level = "") {
  return [h("span.quiet", {}, label), h(`strong.${level || ""}`, {}, value), h("span.detail", {}, note)];
}

function filter(only, content, title = "Show only these on the map") {
  const isOn = route().only === only;
  return link("a.card", { only: isOn ? "" : only }, { "aria-current": isOn, title }, content);
}
