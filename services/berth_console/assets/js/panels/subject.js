// The details of one pod, group, node or device, which take the place of the overview.

import { ask, superseding } from "../api.js";
import { bookmark, byId, fill, h } from "../dom.js";
import { capitalised, labelAmong } from "../format.js";
import { go, link, onRoute, route, subjectLink } from "../route.js";
import { evictionList, latestFirst } from "./evictions.js";
import { moreButton, timeLink } from "./parts.js";
import { standingOf } from "./standing.js";

const FIRST_EVENTS = 50;
const MAX_EVENTS = 5000;
// To find that the log lacks a name takes a search of all its pods.
const MISS_MS = 10000;
const CLOSED = { kind: "", name: "" };
const LEVELS = [
  [/evict|stalled|undone|voided|fault|repair|node.removed|capacity.lost/, "bad"],
  [/waiting|refused|rejected|held|hold/, "warning"],
  [/committed|bound|adopted/, "good"],
];

export class SubjectPanel {
  #panel = byId("subject");
  #nextSignal = superseding();
  #refocus = () => byId("map").focus();
  #key = "";
  #limit = FIRST_EVENTS;
  #why = null;
  #context = [[], 0];
  #answer = null;
  #missed = {};
  #retry = null;
  #onNodes;

  /** `onNodes` is told the names of the nodes that the subject is on. */
  constructor(onNodes) {
    this.#onNodes = onNodes;
    addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.defaultPrevented && route().name) go(CLOSED);
    });
    onRoute(() => this.#turn());
    this.#turn();
  }

  async load(resources, time) {
    const { at, kind, name } = route();
    clearTimeout(this.#retry);
    if (!name) return;
    if (this.#missed.at === at && performance.now() < this.#missed.until) {
      this.#retry = setTimeout(() => this.load(resources, time), this.#missed.until - performance.now());
      return;
    }
    const signal = this.#nextSignal();
    this.#context = [resources, time];
    try {
      this.#answer = await ask("subject", { at, kind, name, limit: this.#limit }, signal);
    } catch (error) {
      if (!signal.aborted) fill(this.#panel, this.#heading(), h("p.bad", {}, capitalised(error.message)));
      return;
    }
    const { found, standing: { node, pods } } = this.#answer;
    if (!found) this.#missed = { at, until: performance.now() + MISS_MS };
    else if (found.kind !== kind || found.name !== name) return go({ kind: found.kind, name: found.name }, { replace: true });
    this.#onNodes([node, ...pods.map((pod) => pod.node)]);
    if (this.#why?.seat !== seatOf(this.#answer)) this.#why = null;
    this.#render();
    if (isWaiting(this.#answer)) await this.#askWhy(false);
  }

  /** Follows the address at once, before any answer is there. */
  #turn() {
    const { at, kind, name } = route();
    const key = JSON.stringify([kind, name]);
    const wasOpen = !this.#panel.hidden;
    if (!wasOpen && name) this.#refocus = placeOfFocus();
    if (this.#why?.at !== at || key !== this.#key) this.#why = null;
    if (key === this.#key) return;
    const hadFocus = this.#panel.contains(document.activeElement) || document.activeElement === document.body;
    [this.#key, this.#limit, this.#answer, this.#missed] = [key, FIRST_EVENTS, null, {}];
    this.#nextSignal();
    this.#onNodes([]);
    this.#panel.hidden = !name;
    byId("overview").hidden = Boolean(name);
    document.title = "Berth";
    fill(this.#panel, name && this.#heading());
    if (name) this.#panel.focus();
    else if (wasOpen && hadFocus) this.#refocus();
  }

  /** Why a pod went where it did costs a reading of the log, so that waits for a click. */
  async #askWhy(isOnRequest) {
    const { at, kind, name } = route();
    const [key, seat] = [this.#key, seatOf(this.#answer)];
    if (isOnRequest) this.#setWhy({ at, seat, message: "Reading the log…", warnings: [] });
    const failure = (error) => ({ message: capitalised(error.message), warnings: [] });
    const answer = await ask("why", { at, kind, name }).catch(failure);
    if (key === this.#key && at === route().at && this.#answer && seat === seatOf(this.#answer)) this.#setWhy({ ...answer, at, seat });
  }

  #setWhy(why) {
    this.#why = why;
    this.#render();
  }

  #heading() {
    const { kind, name, label = name } = this.#answer?.found ?? route();
    document.title = `${label} · Berth`;
    const close = link("a.close.end.quiet", CLOSED, { "aria-label": "Close", title: "Close (Esc)" }, "×");
    return h("div.heading", {}, h("h2.name", { title: name }, label), kind && h("span.tag.quiet", {}, kind), close);
  }

  #render() {
    if (!this.#answer) return;
    const { found, candidates, standing, conditions, timeline, evictions, removals, has_earlier: hasEarlier } = this.#answer;
    const [resources, time] = this.#context;
    const isPod = found?.kind === "pod" && timeline.length > 0;
    const askWhy = h("button.more", { type: "button", onclick: () => this.#askWhy(true) }, "Explain its placement");
    const more = () => {
      this.#limit = Math.min(MAX_EVENTS, 5 * this.#limit);
      this.load(resources, time);
    };
    const losses = latestFirst(evictions, removals);
    fill(
      this.#panel,
      this.#heading(),
      this.#why && explanation(this.#why),
      standing.kind ? standingOf(standing, conditions, resources) : absence(found, candidates),
      isPod && !this.#why && !isWaiting(this.#answer) && askWhy,
      losses.length > 0 && [h("h3", {}, "Evictions and lost nodes"), evictionList(losses, time)],
      timeline.length > 0 && h("h3", {}, "Timeline, latest first"),
      h("ol.timeline", {}, timeline.toReversed().map((each) => eventItem(each, time))),
      hasEarlier && this.#limit < MAX_EVENTS && moreButton(more),
    );
  }
}

/** The panels are filled anew while the details are open, so the link that opened them will be another element. */
function placeOfFocus() {
  const opener = document.activeElement;
  const panel = opener.closest("#overview > *, #deleted");
  return panel ? bookmark(panel) : () => (opener === document.body ? byId("map") : opener).focus();
}

/** An explanation holds for as long as this stays the same. */
function seatOf(answer) {
  const { kind, pods } = answer.standing;
  return JSON.stringify([isWaiting(answer), kind === "pod" && pods.map((pod) => [pod.uid, pod.node, pod.devices])]);
}

function absence(found, candidates) {
  if (found) return h("p.quiet", {}, "It is gone.");
  if (!candidates.length) return h("p.quiet", {}, "Up to this moment, the log has nothing of this name.");
  const item = (each) =>
    h("li.line", {}, subjectLink(each.kind, each.name, labelAmong(candidates, each)), h("span.tag.end.quiet", {}, each.kind));
  return [h("p.quiet", {}, "Which one do you mean?"), h("ul.rows", {}, candidates.map(item))];
}

function isWaiting({ standing: { kind, group, pods } }) {
  if (kind === "group") return group.waiting > 0 || Boolean(group.reason);
  return kind === "pod" && ["waiting", "held"].includes(pods[0].state);
}

function explanation({ message, expected_start_message: start = "", warnings }) {
  const sentences = `${message} ${start}`.trim().split(/(?<=\.) /).map((sentence) => h("p", {}, sentence));
  return h("div.why", {}, sentences, warnings.map((warning) => h("p.warning", {}, warning)));
}

function eventItem({ time, type, pod, sentence }, reference) {
  const [, level = "quiet"] = LEVELS.find(([pattern]) => pattern.test(type)) ?? [];
  return h(
    `li.${level}`,
    {},
    h("p.line", {}, h("span.name", {}, capitalised(type.replace(".", " "))), timeLink(time, reference)),
    h("p.detail", {}, pod && pod !== route().name && [subjectLink("pod", pod), " · "], sentence),
  );
}
