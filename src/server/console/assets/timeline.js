// What happened to one event or case, oldest first.

import { get } from "./api.js";
import { h, show, sync } from "./dom.js";
import { badge, caseLink, empty, facts, fold, heading, href, json, stamp, toneOf } from "./parts.js";

/** A longer story is loaded once, since each load reads all of it. */
const MOST_LIVE_STEPS = 200;

export function timeline({ parameters, watch }) {
  const [of, source] = [parameters.get("of"), parameters.get("source")];
  const [note, list] = [h("div"), h("ol.timeline")];
  const orNothing = (error) => (error.status === 404 ? { steps: [] } : Promise.reject(error));
  watch(async () => {
    const { steps, truncated } = await get("api/audit/timeline", { of, source }).catch(orNothing);
    if (truncated) show(note, "truncated", () => h("p.muted", "The oldest steps are left out."));
    else show(note, !steps.length, () => empty("Nothing in the history yet", "A new event takes a few seconds to appear."));
    sync(list, steps, (step) => step.key, item);
    return steps.length <= MOST_LIVE_STEPS;
  }, 2);
  const title = source ? `Event ${of}` : of;
  return [heading(title, source ? `From ${source}` : "Its events, and all that they caused."), h("div.card", note, list)];
}

function item(step) {
  const summary = [stamp(step.time), badge(step.what), h("span", step.detail)];
  const body = () => [
    step.what === "dead" && h("div.actions", h("a.button", { href: href("dead", { sink: step.event.data.sink }) }, "Dead letters")),
    facts([["Case", caseLink(step.case)], ["Kafka", step.position]]),
    json(step.event),
  ];
  return h("li", { "data-tone": toneOf(step.what) }, fold(".row", summary, body));
}
