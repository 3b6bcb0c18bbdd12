// Dead letters: inspect, replay, drop.

import { call } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { jobList } from "./jobs.js";
import { deliveryCell, listing } from "./listing.js";
import { action, badge, confirmed, heading, stamp, toast } from "./parts.js";

const NOUNS = ["dead letter", "dead letters"];

export function deadLetters(context) {
  const canOperate = context.can("operate");
  const hint = canOperate ? "Each stays until it is replayed or dropped." : "This token can look, but not replay or drop.";
  const [jobs, reloadJobs] = jobList(context);
  const list = listing(context, {
    name: "dead",
    nouns: NOUNS,
    none: "Nothing has been refused.",
    summary,
    particulars: (letter) => [["Cause", letter.cause]],
    controls: (...about) => canOperate && controls(...about),
    controlsForAll: ({ filter }) => canOperate && controlsForAll(filter, reloadJobs),
  });
  return [heading("Dead letters", `Deliveries that were refused. ${hint}`), jobs, ...list];
}

function summary(letter) {
  const what = letter.event ? deliveryCell(letter) : h("span", badge("unreadable"));
  return [stamp(letter.time), what, h("span.cause", letter.cause)];
}

function controls(letter, path, reload) {
  const replay = async () => {
    const { delivered, refused } = await call("POST", `${path}/replay`);
    if (delivered) toast("Replayed.");
    else if (refused) toast("Refused again. The letter stays, with its new cause.", "bad");
    else toast(letter.sink ? "The routes no longer send this event to its sink." : "The record is still unreadable.", "warn");
    await reload();
  };
  const drop = async () => {
    if (!(await confirmed("Drop this dead letter?", "It is removed without being delivered.", "Drop", ".danger"))) return;
    await call("DELETE", path);
    toast("Dropped.");
    await reload();
  };
  return [action(".primary", "Replay", replay), action(".danger", "Drop", drop)];
}

function controlsForAll(filter, reloadJobs) {
  /** The worker counts anew, and the job takes no letter that comes after that count. */
  async function submit(kind, verb, look, consequence) {
    const { total, held, until } = await call("POST", "api/jobs", { kind, filter, all: true, dry_run: true });
    if (!total) return toast("No dead letter matches any more.", "warn");
    const stay = held ? ` ${count(held)} will stay, behind an earlier letter of the same case or key that the filter leaves out.` : "";
    if (!(await confirmed(`${verb} ${plural(total, ...NOUNS)}?`, consequence + stay, verb, look))) return;
    await call("POST", "api/jobs", { kind, filter: { ...filter, until } });
    toast("Submitted. The job’s progress is shown above the list.");
    await reloadJobs();
  }
  const replay = () => submit("dead-replay", "Replay", ".primary", "Those on every page are delivered again, in order.");
  const drop = () => submit("dead-drop", "Drop", ".danger", "Those on every page are removed without being delivered.");
  return [action("", "Replay all", replay), action(".danger", "Drop all", drop)];
}
