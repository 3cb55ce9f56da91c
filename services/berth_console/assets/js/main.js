// Keeps the page in step with its address and, while it shows the present, with the log.

import { ask, superseding } from "./api.js";
import { Chart } from "./chart.js";
import { colourQueues, startTheme } from "./colours.js";
import { byId, fill, h } from "./dom.js";
import { capitalised } from "./format.js";
import { showControls } from "./map/controls.js";
import { showDeleted } from "./map/deleted.js";
import { FloorMap } from "./map/floor.js";
import { showEvictions } from "./panels/evictions.js";
import { showQueues } from "./panels/queues.js";
import { SubjectPanel } from "./panels/subject.js";
import { showSummary } from "./panels/summary.js";
import { showWaiting } from "./panels/waiting.js";
import { onRoute, route } from "./route.js";
import { Search } from "./search.js";
import { Slider } from "./slider.js";

const POLL_MS = 1000;
const WAITING_ROWS = 20;
const EVICTION_ROWS = 10;
const PROBLEM_ROWS = 8;
const MAX_ROWS = 5000;

const main = document.querySelector("main");
const map = new FloorMap();
const slider = new Slider();
const chart = new Chart();
const subject = new SubjectPanel((nodes) => map.outline(nodes));
const nextSignal = superseding();
const limits = { waiting: WAITING_ROWS, evictions: EVICTION_ROWS };
const problems = { status: "", view: "" };
let status = null;
let shown = null;
let loading = false;

/** With `keepCluster`, the map's data is fetched only if it is of another moment. */
async function load({ keepCluster = false } = {}) {
  const { at, queue } = route();
  const signal = nextSignal();
  const isSameMoment = shown?.at === at;
  main.setAttribute("aria-busy", !isSameMoment);
  loading = true;
  try {
    const [cluster, removals, waiting, evictions] = await Promise.all([
      keepCluster && isSameMoment ? shown.cluster : ask("cluster", { at }, signal),
      keepCluster && isSameMoment ? shown.removals : ask("removals", { at }, signal),
      ask("waiting", { at, queue, limit: limits.waiting }, signal),
      ask("evictions", { at, limit: limits.evictions }, signal),
    ]);
    shown = { at, cluster, removals, waiting, evictions };
    problems.view = "";
    render();
    main.setAttribute("aria-busy", false);
    await subject.load(cluster.resources, slider.time);
  } catch (error) {
    if (!signal.aborted) problems.view = error.message;
  }
  if (signal.aborted) return;
  loading = false;
  showNotices();
}

function render() {
  const { cluster, removals, waiting, evictions } = shown;
  const more = (list) => () => {
    limits[list] = Math.min(MAX_ROWS, 5 * limits[list]);
    load({ keepCluster: true });
  };
  colourQueues(cluster.colours);
  chart.draw();
  showSummary(cluster);
  showQueues(cluster);
  showWaiting(waiting, cluster.resources, slider.time, limits.waiting < MAX_ROWS && more("waiting"));
  showEvictions(evictions, removals, limits.evictions, slider.time, limits.evictions < MAX_ROWS && more("evictions"));
  showControls(cluster);
  showDeleted(removals, cluster, slider.time);
  map.show(cluster);
}

function showNotices() {
  const problem = problems.status || problems.view;
  const isLive = !problem && !route().at && status;
  const retry = problems.status && "The page keeps trying.";
  const notice = (level, text) => text && h(`p.notice.${level}`, {}, capitalised(text));
  document.body.classList.toggle("stale", Boolean(problem));
  fill(
    byId("notices"),
    problem && notice("bad", [`${problem}.`, shown && "This is the last view that arrived.", retry].filter(Boolean).join(" ")),
    notice("warning", slider.notice),
    isLive && status.leaderless.length > 0 && notice("bad", `not running: ${status.leaderless.join(", ")}.`),
    ...(isLive ? status.problems.slice(0, PROBLEM_ROWS) : []).map((each) => notice("bad", `${each}.`)),
    isLive && status.problems.length > PROBLEM_ROWS && notice("bad", "`berth status` lists more."),
    shown?.cluster.synced === false && notice("warning", "the log is catching up with the cluster."),
    shown?.cluster.pause && notice("warning", `${shown.cluster.pause}.`),
    shown?.cluster.shadow && notice("quiet", "shadow mode: Berth decides, and changes nothing."),
  );
}

async function poll() {
  const began = performance.now();
  if (!document.hidden || !status) {
    const hadProblem = Boolean(problems.status);
    try {
      status = await ask("status");
      problems.status = "";
      slider.setSpan(status.span);
      chart.load(slider.now);
      const isBehind = !route().at && status.position !== shown?.cluster.position;
      if (!loading && (isBehind || shown?.waiting.is_forecasting || hadProblem || problems.view || !shown)) await load();
    } catch (error) {
      problems.status = error.message;
    }
    showNotices();
  }
  // A large and busy cluster is refreshed less often, which leaves the server time for other viewers.
  setTimeout(poll, Math.max(POLL_MS, Math.min(10 * POLL_MS, 3 * (performance.now() - began))));
}

new Search();
startTheme(() => map.repaint());
onRoute(() => {
  slider.notice = "";
  if (slider.confine()) return;
  slider.show();
  chart.load(slider.now);
  if (shown) render();
  load({ keepCluster: true });
});
load();
poll();
