// The deployment's replays and drops, with their progress.

import { call, get } from "./api.js";
import { h, show, sync } from "./dom.js";
import { count } from "./format.js";
import { action, ago, badge } from "./parts.js";

const POLL_SECONDS = 1;
/** Of the jobs that have ended. All others are shown. */
const MOST_ENDED = 3;
const OUTCOMES = ["delivered", "dropped", "refused"];

/** Gives the element, and a function that reloads it. */
export function jobList({ watch, can }) {
  const list = h("ul.jobs");
  const card = h("section.card", { hidden: true, "aria-label": "Jobs" }, h("div.caption", h("h2", "Jobs")), list);
  const updaters = new WeakMap();
  let latestLoad = 0;

  async function load() {
    const thisLoad = ++latestLoad;
    const { jobs } = await get("api/jobs");
    if (thisLoad !== latestLoad) return;
    const shown = [...jobs.filter((job) => !job.ended), ...jobs.filter((job) => job.ended).slice(0, MOST_ENDED)];
    card.hidden = shown.length === 0;
    sync(list, shown, (job) => job.id, row);
    for (const [index, job] of shown.entries()) updaters.get(list.children[index])(job);
  }

  /** The button stays in place while the figures change, so that a click is not lost. */
  function row({ id }) {
    const [about, controls] = [h("div"), h("div")];
    const cancel = async () => {
      await call("POST", `api/jobs/${id}/cancel`);
      await load();
    };
    const node = h("li", about, controls);
    updaters.set(node, (job) => {
      show(about, job, describe);
      show(controls, can("operate") && !job.ended && job.state !== "cancelling", () => action("", "Cancel job", cancel));
    });
    return node;
  }

  watch(load, POLL_SECONDS);
  return [card, load];
}

function describe(job) {
  const unit = job.kind === "replay" ? "records" : "letters";
  const outcomes = OUTCOMES.filter((name) => job[name]).map((name) => `, ${count(job[name])} ${name}`);
  const canceller = job.state.startsWith("cancel") && `, cancelled by ${job.cancelled_by}`;
  return h(
    "div",
    h("p", badge(job.state), " ", h("code", job.summary)),
    !job.ended && h("progress", { value: job.handled, max: job.total, "aria-label": "Progress" }),
    h("small", `${count(job.handled)} of ${count(job.total)} ${unit}`, outcomes, `. By ${job.actor}, `, ago(job.submitted), canceller),
    job.cause && h("p.cause", job.cause),
  );
}
