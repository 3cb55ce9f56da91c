// The time slider, with the field for an exact moment and the way back to the present.

import { byId } from "./dom.js";
import { clock, duration, localIso } from "./format.js";
import { go, route } from "./route.js";

const STEPS = 1000;
const SETTLE_MS = 150;
const LAST_MOMENT = "9999-01-01T00:00:00Z";
// The log may have grown since its span was last asked for.
const AHEAD_MS = 5000;

export class Slider {
  #slider = byId("slider");
  #field = byId("moment");
  #start = Date.now();
  #now = Date.now();
  #timer = null;
  #spanAt = null; // When the span arrived.
  /** Why the page shows another moment than was asked for, until it goes elsewhere. */
  notice = "";

  constructor() {
    Object.assign(this.#slider, { max: STEPS, value: STEPS });
    this.#slider.addEventListener("input", () => this.#slide());
    this.#field.addEventListener("change", () => {
      const moment = new Date(this.#field.value);
      if (moment.getFullYear() < 10000) this.#goSoon(moment.toISOString());
      else if (this.#field.value) this.#goSoon(LAST_MOMENT);
    });
    this.#field.addEventListener("blur", () => this.show());
    byId("live").addEventListener("click", () => go({ at: "" }));
  }

  /** The moment that the page shows. */
  get time() {
    return Date.parse(route().at) || this.#now;
  }

  setSpan({ start, now }) {
    // The log has microseconds, so the millisecond in which it starts is still before it.
    [this.#start, this.#now] = [Date.parse(start) + 1, Date.parse(now)];
    this.#spanAt = performance.now();
    byId("log-start").textContent = clock(this.#start);
    if (!this.confine()) this.show();
  }

  /** Leaves a moment that is outside the log, whether it was typed or is in the address. Returns whether it did. */
  confine() {
    const time = Date.parse(route().at);
    if (this.#spanAt === null) return false;
    const isAhead = time > this.#now + (performance.now() - this.#spanAt) + AHEAD_MS;
    if (!(isAhead || time < this.#start - 1)) return false;
    go({ at: isAhead ? "" : new Date(this.#start).toISOString() }, { replace: true });
    if (isAhead) this.notice = "that time is in the future, so this is the present.";
    else if (time < this.#start - 1000) this.notice = `that time is before the log, so this is its start, ${clock(this.#start)}.`;
    return true;
  }

  get now() {
    return this.#now;
  }

  show() {
    if (this.#timer) return;
    const { at } = route();
    const step = Math.round((STEPS * (this.time - this.#start)) / (this.#now - this.#start || 1));
    this.#slider.value = at ? Math.min(STEPS - 1, step) : STEPS;
    this.#label(at);
  }

  #slide() {
    const fraction = this.#slider.value / STEPS;
    const at = fraction < 1 ? new Date(this.#start + fraction * (this.#now - this.#start)).toISOString() : "";
    this.#label(at);
    this.#goSoon(at);
  }

  #goSoon(at) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#timer = null;
      // One entry in the history for the whole trip into the past.
      go({ at }, { replace: Boolean(at && route().at) });
    }, SETTLE_MS);
  }

  #label(at) {
    const time = Date.parse(at) || this.#now;
    if (document.activeElement !== this.#field) this.#field.value = localIso(time);
    this.#slider.setAttribute("aria-valuetext", at ? clock(time) : "now");
    byId("ago").textContent = at ? `showing ${duration(this.#now - time)} ago` : "now";
    byId("live").setAttribute("aria-pressed", !at);
    document.body.classList.toggle("past", Boolean(at));
  }
}
