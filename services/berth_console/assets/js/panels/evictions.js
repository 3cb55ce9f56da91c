// Who evicted whom, and which jobs lost their node.

import { byId, fill, h } from "../dom.js";
import { capitalised, plural } from "../format.js";
import { subjectLink } from "../route.js";
import { heading, moreButton, timeLink } from "./parts.js";

const NAMED_JOBS = 3;

export function showEvictions(evictions, removals, limit, time, onMore) {
  const all = latestFirst(evictions, removals.filter((each) => each.jobs.length));
  const list = all.length ? evictionList(all.slice(0, limit), time, NAMED_JOBS) : h("p.quiet", {}, "Nothing has been evicted.");
  fill(byId("evictions"), heading("Evictions and lost nodes"), list, all.length >= limit && moreButton(onMore));
}

export function latestFirst(evictions, removals) {
  return [...evictions, ...removals].sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
}

export function evictionList(entries, time, mostJobs = Infinity) {
  const item = (entry) => {
    const [deed, detail] = entry.jobs ? removal(entry, mostJobs) : eviction(entry);
    const line = h("p.line", {}, h("span", {}, deed), timeLink(entry.time, time));
    return h("li", {}, line, h("p.detail", { title: entry.why }, detail));
  };
  return h("ol.rows", {}, entries.map(item));
}

function eviction({ claimant, job, victim, rule, why, carried_out: carriedOut }) {
  const said = (done, asked) => h("span.quiet", {}, carriedOut ? done : asked);
  const [pod, other] = [subjectLink("pod", victim), subjectLink("", claimant, job)];
  // In these the claimant is the victim's own job.
  const own = {
    move: () => [pod, said(" was moved", " is to be moved")],
    fault: () => [pod, said(" was deleted", " is to be deleted"), h("span.quiet", {}, " to restart "), other],
    undo: () => [pod, said(" was evicted with the rest of ", " is to be evicted with the rest of "), other],
  }[rule];
  const deed = own?.() ?? [other, said(" evicted ", " asked to evict "), pod];
  return [deed, `${capitalised(rule === "undo" ? "incomplete gang" : rule)}: ${why}.`];
}

function removal({ node, jobs }, most) {
  const rest = jobs.length > most && ` and ${jobs.length - most} more`;
  const struck = ({ name, job, pods }, index) => [
    index > 0 && ", ",
    pods[0] === name ? subjectLink("pod", name) : [`${plural(pods.length, "pod")} of `, subjectLink("group", name, job)],
  ];
  return [
    [h("span.quiet", {}, "Node "), subjectLink("node", node), h("span.bad", {}, " was deleted")],
    jobs.length ? ["It ran ", jobs.slice(0, most).map(struck), rest, "."] : "It ran none of Berth's pods.",
  ];
}
