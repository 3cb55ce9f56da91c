// The search box. Its last suggestion looks in the log, which also knows what is gone.

import { ask, superseding } from "./api.js";
import { byId, h } from "./dom.js";
import { labelAmong } from "./format.js";
import { go, route } from "./route.js";

const SETTLE_MS = 120;

export class Search {
  #input = byId("search");
  #list = byId("suggestions");
  #nextSignal = superseding();
  #options = [];
  #chosen = 0;

  constructor() {
    this.#input.addEventListener("input", () => this.#suggest());
    this.#input.addEventListener("keydown", (event) => this.#press(event));
    this.#input.addEventListener("blur", () => this.#close());
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target.matches("input")) return;
      event.preventDefault();
      this.#input.focus();
    });
  }

  async #suggest() {
    const name = this.#input.value.trim();
    if (!name) return this.#close();
    const signal = this.#nextSignal();
    const asTyped = { kind: "", name, label: name };
    this.#show([asTyped]);
    await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
    const found = await ask("search", { name, at: route().at }, signal).catch(() => []);
    if (!signal.aborted) this.#show(found.some((each) => each.label === name) ? found : [...found, asTyped]);
  }

  #press(event) {
    const count = this.#options.length;
    const step = { ArrowDown: 1, ArrowUp: count - 1 }[event.key];
    if (!count) return;
    if (step) this.#show(this.#options, (this.#chosen + step) % count);
    else if (event.key === "Enter") this.#open(this.#options[this.#chosen]);
    else if (event.key === "Escape") this.#close();
    else return;
    event.preventDefault();
  }

  #open({ kind, name }) {
    this.#input.value = "";
    this.#close();
    go({ kind, name });
  }

  #close() {
    this.#nextSignal();
    this.#show([]);
  }

  #show(options, chosen = 0) {
    [this.#options, this.#chosen] = [options, chosen];
    const item = (option, index) => {
      const onmousedown = (event) => {
        event.preventDefault();
        this.#open(option);
      };
      return h(
        "li",
        { id: `suggestion-${index}`, role: "option", "aria-selected": String(index === chosen), onmousedown },
        h("span.name", {}, labelAmong(options.filter((each) => each.kind), option)),
        h("span.quiet.end", {}, option.kind || "look in the log"),
      );
    };
    this.#list.replaceChildren(...options.map(item));
    this.#list.hidden = !options.length;
    this.#input.setAttribute("aria-expanded", options.length > 0);
    this.#input.setAttribute("aria-activedescendant", options.length ? `suggestion-${chosen}` : "");
  }
}
