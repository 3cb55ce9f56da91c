// The figures above the map. Three of them narrow the map to what they count.

import { byId, fill, h } from "../dom.js";
import { number, percent, plural } from "../format.js";
import { tally } from "../map/tally.js";
import { link, route } from "../route.js";

const STRANDED = "Free, but nine in ten pods need more of a device, or more CPU or memory beside it, than is left";

export function showSummary({ nodes, waiting: crowded }) {
  const { devices, used, idle, idleNodes, stranded, faults, faultyNodes } = tally(nodes);
  const waiting = crowded.reduce((sum, queue) => sum + queue.pods, 0);
  const strandedNote = `${percent(stranded, devices)} of devices`;
  const faultNote = `${plural(faultyNodes, "node")} affected`;
  fill(
    byId("summary"),
    h("div.card", {}, figure("Allocated", percent(used, devices), `${number(used)} of ${plural(devices, "device")}`)),
    filter("idle", figure("Idle devices", number(idle), plural(idleNodes, "whole node"))),
    filter("stranded", figure("Stranded", number(stranded), strandedNote, stranded ? "warning" : ""), STRANDED),
    filter("fault", figure("Faulty devices", number(faults), faultNote, faultyNodes ? "bad" : "")),
    h("div.card", {}, figure("Waiting pods", number(waiting), `in ${plural(crowded.length, "queue")}`)),
  );
}

function figure(label, value, note, level = "") {
  return [h("span.quiet", {}, label), h(`strong.${level}`, {}, value), h("span.detail", {}, note)];
}

function filter(only, content, title = "Show only these on the map") {
  const isOn = route().only === only;
  return link("a.card", { only: isOn ? "" : only }, { "aria-current": isOn, title }, content);
}
