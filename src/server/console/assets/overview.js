// How the deployment stands: its totals, its workers, its sinks and their routes.

import { get } from "./api.js";
import { h, show, sync } from "./dom.js";
import { flowChart } from "./flow.js";
import { moment } from "./format.js";
import { heading } from "./parts.js";
import { Rates } from "./rates.js";
import { sinkList } from "./sinks.js";
import { totals } from "./totals.js";
import { Hour } from "./trend.js";
import { liveWorkers, workerList } from "./workers.js";

const STATUS_SECONDS = 1;
const TREND_SECONDS = 10;
/** A worker waits up to 2 s for Kafka before it answers, so only a longer silence casts doubt on it. */
const DOUBT_MS = 3000;
/** A connection may have died unnoticed, so a request is given up in the end and made anew. */
const PATIENCE_MS = 15_000;

const ask = (path) => get(path, {}, AbortSignal.timeout(PATIENCE_MS));

export function overview(context) {
  // Each part has a `node`, and an `update` that changes it in place, so that polling disturbs nobody who uses it.
  const parts = [totals(), workerList(), sinkList(context), flowChart()];
  const [silence, caveats] = [h("div.silence", { role: "alert" }), h("div.caveats", { role: "status" })];
  const body = h("div.overview.stack", { hidden: true }, caveats, parts.map((part) => part.node));
  const rates = new Rates();
  let points = [];
  let answeredAt;

  function draw(status) {
    rates.add(status);
    const sinks = status.sinks.map((sink) => ({ ...sink, ...rates.of(sink.name) }));
    const hour = new Hour(points, status.time);
    sync(caveats, caveatsOf(status), String, (text) => h("p", text));
    for (const part of parts) part.update({ ...status, sinks }, hour);
    body.hidden = false;
  }

  /** Greys the page and says why. Without a reason, it undoes that. */
  function setStale(reason) {
    const age = answeredAt && ` What you see is from ${moment(answeredAt)}, and may no longer be true.`;
    body.classList.toggle("stale", Boolean(reason));
    show(silence, reason, () => h("p.problem.banner", reason, age));
  }

  context.watch(async () => {
    const doubt = setTimeout(setStale, DOUBT_MS, "The worker does not answer.");
    const status = await ask("api/status").catch((error) => setStale(error.message));
    clearTimeout(doubt);
    if (!status) return;
    answeredAt = Date.now();
    setStale();
    draw(status);
  }, STATUS_SECONDS);

  context.watch(async () => {
    // The poll above reports a worker that does not answer. The charts keep what they have meanwhile.
    const trend = await ask("api/trend").catch(() => null);
    if (trend) points = trend.points;
  }, TREND_SECONDS);

  return [heading("Overview", "The whole deployment, now and over the last hour."), silence, body];
}

/** What is amiss with the worker that serves the page. All else on the page is only as true as its view. */
function caveatsOf({ not_ready, workers, sinks, inputs, generation, own_generation }) {
  const hasUnknowns = sinks.some(({ lag, parked, dead }) => [lag, parked, dead].includes(null));
  const troubledInputs = inputs.filter((input) => input.problem);
  return [
    not_ready && `The worker that serves this page is not ready: ${not_ready}`,
    liveWorkers(workers).length === 0 &&
      "This worker hears no heartbeat, not even its own. The other workers may be doing better than it shows.",
    hasUnknowns && "Kafka does not answer this worker, so the figures marked “?” are unknown.",
    generation !== own_generation &&
      "The worker that serves this page runs an older config. States and figures are the deployment’s, but the routes are its own.",
    ...troubledInputs.map(({ queue, problem }) => `This worker has trouble with the RabbitMQ queue ${queue}: ${problem}`),
  ].filter(Boolean);
}
