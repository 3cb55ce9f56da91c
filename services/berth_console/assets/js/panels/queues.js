// The queue tree, in one resource. Choosing a queue narrows the map and the waiting work to it.

import { queueColour, swatch } from "../colours.js";
import { byId, fill, h } from "../dom.js";
import { amount, capitalised, clock, number, shortName } from "../format.js";
import { go, link, route } from "../route.js";
import { asWidth, heading } from "./parts.js";

const COLUMNS = ["Queue", "Deserved", "Used", "Borrowed", "Waiting"];

export function showQueues({ queues, resources, waiting }) {
  const resource = resources.includes(route().resource) ? route().resource : resources[0];
  const parents = new Set(queues.map((queue) => queue.parent));
  const missing = waiting.filter((each) => !queues.some((queue) => queue.name === each.queue)).map(missingQueue);
  const rows = [...queues.filter((queue) => queue.name !== "root" || queue.problem), ...missing];
  const scale = Math.max(...rows.flatMap((queue) => [queue.entitled, queue.used].map((it) => amount(it[resource]))));
  const table = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, COLUMNS.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows.map((queue) => row(queue, resource, scale, !parents.has(queue.name)))),
  );
  fill(byId("queues"), heading("Queues", picker(resources, resource)), table);
}

function missingQueue({ queue: name, pods }) {
  const amounts = { entitled: {}, used: {}, borrowed: {}, past_use: {}, fair_share: {}, budgets: [] };
  return { name, depth: 1, waiting_pods: pods, problem: "there is no such queue", ...amounts };
}

function picker(resources, current) {
  const option = (each) => h("option", { value: each, selected: each === current }, shortName(each));
  const onchange = (event) => go({ resource: event.target.value });
  return h("select.end", { "aria-label": "Resource", onchange }, resources.map(option));
}

function overTime(queue, resource) {
  const [past, fair] = [queue.past_use, queue.fair_share].map((it) => number(amount(it[resource])));
  const budgets = queue.budgets.map((it) => {
    const used = `Budget: ${number(it.used_hours)} of ${number(it.hours)} ${shortName(it.resource)} hours in ${it.period}`;
    return it.spent_until ? h("span.warning", {}, `${used}. Spent until ${clock(it.spent_until)} at least`) : used;
  });
  return resource in queue.fair_share ? [`Past use ${past}, fair share ${fair}`, ...budgets] : budgets;
}

function row(queue, resource, scale, isLeaf) {
  const [deserved, used, borrowed] = [queue.entitled, queue.used, queue.borrowed].map((it) => amount(it[resource]));
  const isChosen = route().queue === queue.name;
  const background = queueColour(queue.name);
  const cell = (value) => h(value ? "td" : "td.quiet", {}, value ? number(value) : "–");
  const note = queue.problem || (queue.state === "Open" ? "" : queue.state);
  const bar = h(
    "div.bar",
    {},
    h("i", { style: { width: asWidth((used - borrowed) / scale), background } }),
    h("i.lent", { style: { width: asWidth(borrowed / scale), background } }),
    deserved > 0 && h("b.mark", { style: { left: asWidth(deserved / scale) } }),
  );
  return h(
    "tr",
    { "aria-current": isChosen, style: { "--depth": Math.min(6, Math.max(0, queue.depth - 1)) } },
    h(
      "th",
      { scope: "row" },
      link("a.name", { queue: isChosen ? "" : queue.name }, {}, isLeaf && swatch(queue.name), queue.name),
      bar,
      overTime(queue, resource).map((line) => h("p.detail", {}, line)),
      note && h("p.detail", {}, h("span.warning", {}, capitalised(note))),
    ),
    [deserved, used, borrowed, queue.waiting_pods].map(cell),
  );
}
