// The inbox of approvals.

import { call, Digits, get } from "./api.js";
import { h, show, sync } from "./dom.js";
import { plural, shortType } from "./format.js";
import { action, ago, badge, confirmed, empty, facts, field, fold, heading, href, json, stamp, timelineOf, toast } from "./parts.js";

const VIEWS = [
  { name: "", label: "Inbox", state: "pending,failed", none: "Nothing waits for a decision" },
  { name: "decided", label: "Decided", state: "approved,rejected,applied,superseded", none: "Nothing has been decided yet" },
  { name: "expired", label: "Expired", state: "expired", none: "Nothing has expired" },
];
const MOST_FIELDS = 20;

export function approvals({ parameters, watch, can }) {
  const view = VIEWS.find(({ name }) => name === parameters.get("view")) ?? VIEWS[0];
  const [list, none, more] = [h("div.stack"), h("div"), h("div.more")];
  // Kept apart from the cards, which are redrawn when somebody else votes.
  const reasons = new Map();

  async function load() {
    const page = await get("api/approvals", { state: view.state, limit: 25, after: parameters.get("after") });
    const version = ({ id, state, history, problem }) => [id, state, history.length, problem].join();
    sync(list, page.approvals, version, (approval) => card(approval, controls(approval)));
    show(none, !page.approvals.length, () => h("div.card", empty(view.none)));
    show(more, page.next, (after) => h("a.button", { href: href("approvals", { view: view.name, after }) }, "Next page"));
  }

  function controls(approval) {
    const post = async (verb, body) => {
      const changed = await call("POST", `api/approvals/${encodeURIComponent(approval.id)}/${verb}`, body);
      toast(verb === "retry" ? `Retrying ${titleOf(approval)}.` : outcomeOf(changed));
      await load();
    };
    if (approval.state === "failed" && (can("decide") || can("operate"))) {
      return h("div.decide", action(".primary", "Try again", () => post("retry", {})));
    }
    // Whoever is asked gives their own answer. Anybody else can only overrule the steps.
    const overrule = !approval.waits_for_you;
    if (approval.state !== "pending" || (overrule && !can("overrule"))) return null;
    const oninput = () => reasons.set(approval.id, reason.value);
    const reason = h("input", { value: reasons.get(approval.id), maxlength: 2000, oninput });
    const consequence = overrule ? "This decides it past its steps, and is final." : "An answer cannot be changed.";
    // Cards move as requests come and go, so a click may land on another than was meant.
    const decide = (look, verb) =>
      action(look, overrule ? `Overrule: ${verb.toLowerCase()}` : verb, async () => {
                reason.required = overrule;
        if (!reason.reportValidity()) return;
        const isMeant = await confirmed(`${verb} ${titleOf(approval)}?`, consequence, verb, look);
        if (isMeant) await post(verb.toLowerCase(), { reason: reason.value, overrule });
      });
    const buttons = [decide(".primary", "Approve"), decide(".danger", "Reject")];
    return h("div.decide", field(overrule ? "Reason" : "Reason (optional)", reason), buttons);
  }

  watch(load, 3);
  const tab = ({ name, label }) => {
    return h("a", { id: `view-${name}`, href: href("approvals", { view: name }), "aria-current": name === view.name && "page" }, label);
  };
  const hint = can("decide") || can("overrule") ? "Requests that need a yes or no." : "This token can look, but not decide.";
  return [heading("Approvals", hint, h("div.tabs", VIEWS.map(tab))), list, none, more];
}

const titleOf = (approval) => approval.key ?? approval.case ?? approval.event?.id ?? approval.id;

function outcomeOf(approval) {
  const outcome = { approve: "Approved", reject: "Rejected" }[approval.decision];
  return outcome ? `${outcome} ${titleOf(approval)}.` : `Not decided yet: ${titleOf(approval)}. Your approval is counted.`;
}

function card(approval, controls) {
  const { event, state, decision, waiting_for: waiting } = approval;
  const isPending = state === "pending";
  const outcome = { approve: "approved", reject: "rejected" }[decision];
  const story = approval.case ? href("timeline", { of: approval.case }) : event && timelineOf(event);
  const change = ({ time, kind, actor, note }) => h("li", stamp(time), h("span", h("b", kind), " ", [actor, note].filter(Boolean).join(": ")));
  const fields = leaves(event?.data);
  const unshown = fields.length - MOST_FIELDS;
  return h(
    "article.card.approval",
    h("div.title", h("h2", h("a", { href: story }, titleOf(approval))), outcome && outcome !== state && badge(outcome), badge(state)),
    h("p.muted", event && `${shortType(event.type)} · `, approval.sink, " · opened ", ago(approval.opened)),
    approval.problem && h("p.problem", approval.problem),
    facts([
      ["Step", isPending && approval.step && `${approval.step}, needs ${approval.need} to approve`],
      ["Waiting for", isPending && waiting.join(", ")],
      ["Expires", isPending && ago(approval.deadline)],
      [approval.history.some((change) => change.kind === "overruled") ? "Overruled by" : "Decided by", approval.deciders.join(", ")],
      ["Reason", approval.reason],
    ]),
    isPending && fields.length > 0 && h("div.request", halves(fields.slice(0, MOST_FIELDS)).map(facts)),
    event && fold(".aside", ["The whole request", isPending && unshown > 0 && ` (${plural(unshown, "more field")})`], () => json(event)),
    fold(".aside", "What has happened", () => h("ol.changes", approval.history.map(change))),
    controls,
  );
}

const halves = (items) => [items.slice(0, Math.ceil(items.length / 2)), items.slice(Math.ceil(items.length / 2))];

/** Paths and values, the shallowest first. */
function leaves(data) {
  const found = [];
  const queue = data === undefined ? [] : [["", data]];
  for (const [path, value] of queue) {
    if (value === null || value === "") continue;
    if (typeof value !== "object" || value instanceof Digits) found.push([path || "data", `${value}`]);
    else for (const [key, inner] of Object.entries(value)) queue.push([path ? `${path}.${key}` : key, inner]);
  }
  return found;
}
