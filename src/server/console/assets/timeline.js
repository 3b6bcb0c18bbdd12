// What happened to one event or case, oldest first, and what is still to happen.

import { get } from "./api.js";
import { h, show, sync } from "./dom.js";
import { badge, caseLink, empty, facts, fold, heading, href, json, stamp, toneOf } from "./parts.js";
import { stillWaiting } from "./waiting.js";

/** A longer story is loaded once, since each load reads all of it. */
const MOST_LIVE_STEPS = 200;

export function timeline({ parameters, watch }) {
  const [of, source] = [parameters.get("of"), parameters.get("source")];
  const [open, note, list] = [h("div"), h("div"), h("ol.timeline")];
  const orNothing = (error) => (error.status === 404 ? { steps: [] } : Promise.reject(error));

  async function whyEmpty() {
    const { absence } = await get("api/audit/search", source ? { where: `id=${of}`, limit: 1 } : { case: of, limit: 1 });
    return absence ?? { reason: "Nothing in the history yet", advice: "A new event takes a few seconds to appear." };
  }

  async function showWaiting(waiting) {
    const needsSinks = waiting?.parked?.length || waiting?.unconfirmed?.length;
    const { sinks } = needsSinks ? await get("api/status") : { sinks: [] };
    const states = sinks.map(({ name, state, cause, lag, last_error }) => ({ name, state, lag, cause: cause ?? last_error }));
    const card = waiting && stillWaiting(waiting, states);
    show(open, card && [waiting, states], () => card);
  }

  watch(async () => {
    const { steps, truncated, waiting } = await get("api/audit/timeline", { of, source, waiting: true }).catch(orNothing);
    if (truncated) show(note, "truncated", () => h("p.muted", "The oldest steps are left out."));
    else show(note, !steps.length && (await whyEmpty()), ({ reason, advice }) => empty(reason, advice));
    sync(list, steps, (step) => step.key, item);
    await showWaiting(waiting);
    return steps.length <= MOST_LIVE_STEPS || !waiting.parked;
  }, 2);
  const title = source ? `Event ${of}` : of;
  return [heading(title, source ? `From ${source}` : "Its events, and all that they caused."), open, h("div.card", note, list)];
}

function item(step) {
  const summary = [stamp(step.time), badge(step.what), h("span", step.detail)];
  const body = () => [
    step.what === "dead" && h("div.actions", h("a.button", { href: href("dead", { sink: step.event.data.sink, event: step.event.data.event?.id }) }, "Dead letters")),
    facts([["Case", caseLink(step.case)], ["Kafka", step.position]]),
    json(step.event),
  ];
  return h("li", { "data-tone": toneOf(step.what) }, fold(".row", summary, body));
}
