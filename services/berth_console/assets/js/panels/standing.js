// How a pod, group, node or device stands at the chosen moment.

import { swatch } from "../colours.js";
import { h } from "../dom.js";
import { capitalised, mainAmount, number, plural } from "../format.js";
import { subjectLink } from "../route.js";
import { gauge } from "./parts.js";

const LEVELS = { bound: "good", waiting: "warning", held: "warning", failed: "bad" };
const MARK_LEVELS = { fault: "bad", stranded: "warning" };
const FAULT_ROWS = 3;

/** `conditions` has, by id, the devices that the map marks. */
export function standingOf(standing, conditions, resources) {
  const { kind, node, gauges, faults, problems, devices, group, pods, more_pods: morePods } = standing;
  const list = (title, items) => items.length > 0 && [h("h3", {}, title), h("ul.rows", {}, items)];
  const listed = pods.filter((pod) => kind !== "pod" || pod.state !== "waiting");
  const conditionOf = (id) => (Object.hasOwn(conditions, id) ? conditions[id] : {});
  return [
    faults.length > 0 && h(
      "div.alert.bad",
      {},
      faults.slice(0, FAULT_ROWS).map((fault) => h("p", {}, `${capitalised(fault)}.`)),
      faults.length > FAULT_ROWS && h("p", {}, `And ${plural(faults.length - FAULT_ROWS, "more fault")}.`),
    ),
    kind === "device" && node && h("p", {}, "On node ", subjectLink("node", node)),
    group && groupFacts(group, kind),
    kind === "node" && conditionOf("").why && h("p.warning", {}, `Its free devices are stranded: ${conditionOf("").why}.`),
    problems.map((problem) => h("p.warning", {}, capitalised(problem))),
    h("div.gauges", {}, gauges.map((it) => gauge(it.resource, `${it.used} of ${it.allocatable}`, it.fraction))),
    list("Devices", devices.map((device) => deviceItem(device, conditionOf(device.id), kind))),
    list(kind === "pod" ? "Seat" : "Pods", listed.map((pod) => podItem(pod, resources, kind))),
    morePods > 0 && h("p.quiet", {}, `and ${number(morePods)} more`),
  ];
}

function groupFacts(group, kind) {
  const counts = `${number(group.bound)} of ${plural(group.pods, "pod")} bound, minimum ${number(group.min_member)}`;
  return [
    h("p", {}, swatch(group.queue), `Queue ${group.queue} · priority ${group.priority}`),
    kind === "group" && h("p", {}, `${group.phase} · ${counts}`),
    kind === "pod" && group.pods > 1 && h("p", {}, subjectLink("group", group.name, group.job), ` · ${counts}`),
  ];
}

function deviceItem(device, { mark = "", why = "" }, kind) {
  const gibibytes = (mib) => number(mib / 1024);
  const memory = `${gibibytes(device.memory_used_mib)} of ${gibibytes(device.memory_mib)} GiB`;
  const tag = device.healthy ? mark : "unhealthy";
  const isOneShortName = device.pods.length === 1 && device.pods[0].length < 40;
  return h(
    "li",
    {},
    h(
      "p.line",
      {},
      subjectLink("device", `${device.node}/${device.id}`, `${device.pool ? device.id : device.index} · ${device.model}`),
      tag && h(`span.tag.${MARK_LEVELS[device.healthy ? mark : "fault"] ?? "quiet"}`, {}, tag),
      h("span.detail.end", {}, isOneShortName ? subjectLink("pod", device.pods[0]) : use(device, tag)),
    ),
    kind === "node" && !isOneShortName && device.pods.map((pod) => h("p.detail", {}, subjectLink("pod", pod))),
    why && h("p.detail", {}, `${capitalised(why)}.`),
    device.memory_mib > 0 && device.slots_used > 0 && h(
      "div.gauges",
      {},
      gauge("memory", memory, device.memory_used_mib / device.memory_mib),
      gauge("cores", `${device.cores_used} of ${device.cores}`, device.cores_used / device.cores),
    ),
    device.claims.length > 0 && h("p.detail", {}, `claimed by ${device.claims.join(", ")}`),
    device.notes.map((note) => h("p.detail", {}, note)),
  );
}

/** As in the summary, a device is idle only if a pod could have it. */
function use({ pods, held_for: heldFor, claims }, tag) {
  if (pods.length) return plural(pods.length, "pod");
  if (claims.length) return "allocated";
  if (heldFor.length) return "held";
  return tag ? "" : "idle";
}

function podItem(pod, resources, kind) {
  const facts = [pod.queue || "another scheduler", mainAmount(pod.used, resources)].filter(Boolean).join(" · ");
  const [state, level] = pod.faults.length ? ["on faulty hardware", "bad"] : [pod.state, LEVELS[pod.state] ?? "quiet"];
  const showsNode = pod.node && (kind === "pod" || kind === "group");
  return h(
    "li",
    {},
    h("p.line", {}, subjectLink("pod", pod.name), h(`span.tag.end.${level}`, { title: pod.faults.join("; ") }, state)),
    h("p.detail", {}, swatch(pod.queue), facts, showsNode && [" · on ", subjectLink("node", pod.node)]),
    kind === "pod" && pod.devices.map((id) => h("p.detail", {}, subjectLink("device", `${pod.node}/${id}`, id))),
  );
}
