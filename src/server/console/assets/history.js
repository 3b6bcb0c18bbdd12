// Searches the history. The whole search is in the URL, so it can be shared and Back undoes it.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { count, moment, plural, shortType } from "./format.js";
import { histogram } from "./histogram.js";
import { action, caseLink, empty, facts, field, fold, go, heading, href, json, options, stamp, timelineOf } from "./parts.js";

const RANGES = [["", "Any time"], ["15m", "Last 15 minutes"], ["1h", "Last hour"], ["1d", "Last day"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]];
const MOST_TYPES = 8;

export function search({ parameters, watch }) {
  const asked = { ...Object.fromEntries(parameters), type: parameters.getAll("type") };
  const { receipts, ...filters } = { ...asked, activity: asked.receipts ? "" : "false" };
  const linkTo = (changes) => href("history", { ...asked, ...changes });
  const [chart, rows, more] = [h("section.card.summary", { hidden: true }), h("div.card.rows"), h("div.more")];

  async function loadAfter(after) {
    const { hits, next } = await get("api/audit/search", { ...filters, limit: 50, after });
    const added = hits.map(row);
    rows.append(...added);
    if (!rows.children.length) rows.append(empty("No events match", "Try fewer words or a longer time."));
    fill(more, next && action("", "Show older", () => loadAfter(next)));
    if (after) setTimeout(() => added[0]?.firstChild.focus());
  }

  async function summarise() {
    const [overTime, byType] = await Promise.all([
      get("api/audit/histogram", filters),
      get("api/audit/counts", { ...filters, by: "type" }),
    ]);
    if (!overTime.total) return;
    const chip = ({ key, count: number }) => h("a.chip", { href: linkTo({ type: key }), title: key }, shortType(key), h("b", count(number)));
    const title = h("h2", plural(overTime.total, receipts ? "entry" : "event", receipts ? "entries" : "events"));
    const commonest = byType.counts.sort((one, other) => other.count - one.count).slice(0, MOST_TYPES);
    fill(chart, title, histogram(overTime, linkTo), h("div.chips", commonest.map(chip)));
    chart.hidden = false;
  }

  watch(() => Promise.all([loadAfter(), summarise()]));
  return [heading("History", "Every event that was kept, newest first."), searchForm(asked, linkTo), chart, rows, more];
}

function searchForm(asked, linkTo) {
  const input = (name, placeholder, value = asked[name]) => {
    return h("input", { id: name, name, value, placeholder, type: "search", autocapitalize: "off", spellcheck: "false" });
  };
  const { since = "", until } = asked;
  const isListed = !until && RANGES.some(([value]) => value === since);
  const shown = (time) => (Date.parse(time) ? moment(time) : time || "…");
  const ranges = isListed ? RANGES : [["chosen", `${shown(since)} to ${shown(until)}`], ...RANGES];
  const onchange = () => form.requestSubmit();
  const onsubmit = (event) => {
    event.preventDefault();
    const { range, type, ...typed } = Object.fromEntries(new FormData(form));
    const time = range === "chosen" ? {} : { since: range, until: "" };
    go(linkTo({ receipts: "", ...typed, ...time, type: type.split(/[\s,]+/) }));
  };
  const isNarrowed = asked.type.length > 0 || Boolean(asked.case || asked.where || asked.receipts);
  const form = h(
    "form.search",
    { role: "search", onsubmit },
    field("Words", input("text", "A name, an id, an address…")),
    field("Time", h("select", { id: "range", name: "range", onchange }, options(ranges, isListed ? since : "chosen"))),
    h("button.primary", { id: "search" }, "Search"),
    h(
      "details",
      { open: isNarrowed },
      h("summary", "Filters"),
      h(
        "div.filters",
        field("Type", input("type", "com.example.order.*", asked.type.join(", "))),
        field("Case", input("case", "order/1041")),
        field("Field", input("where", "data.status=paid")),
        h("label.check", h("input", { type: "checkbox", id: "receipts", name: "receipts", checked: Boolean(asked.receipts), onchange }), "Include activity"),
      ),
    ),
  );
  return form;
}

function row(hit) {
  const { event } = hit;
  const summary = [stamp(hit.time), h("strong", { title: event.type }, shortType(event.type)), h("span.muted", hit.case ?? event.subject ?? event.id)];
  return fold(".row", summary, () => [
    h("div.actions", h("a.button", { href: timelineOf(event) }, "Timeline of this event")),
    facts([["Case", caseLink(hit.case)], ["Kafka", hit.position]]),
    json(event),
  ]);
}
