// Waiting work, with each one's place in its queue and its reason.

import { swatch } from "../colours.js";
import { byId, fill, h } from "../dom.js";
import { duration, mainAmount, number, plural } from "../format.js";
import { link, route, subjectLink } from "../route.js";
import { heading, moreButton } from "./parts.js";

const MAX_PLACE = 1000;

export function showWaiting({ total, rows }, resources, time, onMore) {
  const { queue } = route();
  fill(
    byId("waiting"),
    heading(
      "Waiting",
      total > 0 && h("span.quiet", {}, plural(total, "job")),
      queue && link("a.tag.end", { queue: "" }, { title: "Show all queues" }, `in ${queue} ×`),
    ),
    h("ol.rows", {}, rows.map((each) => item(each, resources, time))),
    total === 0 && h("p.quiet", {}, "Nothing waits."),
    total > rows.length && moreButton(onMore),
  );
}

function item(row, resources, time) {
  const facts = [
    row.queue,
    row.is_group && plural(row.pods, "pod"),
    mainAmount(row.wanted, resources),
    row.priority && `priority ${row.priority}`,
  ];
  const age = row.since_ms > 0 && h("span.detail.end", { title: "Waiting for" }, duration(time - row.since_ms));
  return h(
    "li.line",
    {},
    place(row),
    h(
      "div.body",
      {},
      h("p.line", {}, subjectLink(row.is_group ? "group" : "pod", row.name, row.job), age),
      h("p.detail", {}, swatch(row.queue), facts.filter(Boolean).join(" · ")),
      h("p.detail.clamped", { title: row.reason }, row.reason || "It waits for its turn."),
      row.expected_start_basis && h("p.detail", { title: row.expected_start_message }, start(row, time)),
    ),
  );
}

function start({ expected_start: at, expected_start_basis: basis, expected_start_range: range, waits_for: pods }, time) {
  if (basis === "none") return "No expected start";
  if (basis === "now") return "Starts now";
  const from = (moment) => duration(Date.parse(moment) - time);
  const when = range ? `${from(range.earliest)} to ${from(range.latest)}` : from(at);
  const after = pods.length > 1 ? `${pods[0]} and ${pods.length - 1} more` : pods[0];
  return [`Starts in ${when}, by ${basis}`, after && `after ${after}`].filter(Boolean).join(" · ");
}

function place(row) {
  if (!row.place) return h("span.place", { title: "Not in line: its reason says what it waits for" }, "–");
  const text = row.place > MAX_PLACE ? `>${number(MAX_PLACE)}` : `#${row.place}`;
  return h("span.place", { title: `Its place in queue ${row.queue}` }, text);
}
