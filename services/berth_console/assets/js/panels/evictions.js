// Who evicted whom.

import { byId, fill, h } from "../dom.js";
import { capitalised } from "../format.js";
import { subjectLink } from "../route.js";
import { heading, moreButton, timeLink } from "./parts.js";

export function showEvictions(evictions, time, onMore) {
  const list = evictions.length ? evictionList(evictions, time) : h("p.quiet", {}, "Nothing has been evicted.");
  fill(byId("evictions"), heading("Evictions"), list, moreButton(onMore));
}

export function evictionList(evictions, time) {
  return h("ol.rows", {}, evictions.map((each) => item(each, time)));
}

function item({ claimant, victim, rule, why, carried_out: carriedOut, time }, reference) {
  const verb = h("span.quiet", {}, carriedOut ? " evicted " : " asked to evict ");
  const deed = h("span", {}, subjectLink("", claimant), verb, subjectLink("pod", victim));
  return h(
    "li",
    {},
    h("p.line", {}, deed, timeLink(time, reference)),
    h("p.detail", {}, `${capitalised(rule)}: ${why}.`),
  );
}
