// Searches the history. The whole search is in the URL, so it can be shared and Back undoes it.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { count, fromMoment, moment, plural, shortType } from "./format.js";
import { histogram } from "./histogram.js";
import { action, caseLink, empty, facts, field, fold, go, heading, href, json, options, searchBox, stamp, timelineOf } from "./parts.js";

const RANGES = [["", "Any time"], ["15m", "Last 15 minutes"], ["1h", "Last hour"], ["1d", "Last day"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]];
const MOST_TYPES = 8;
/** Such as `15m`, which counts back from now. */
const AGE = /^\d+ ?[a-z]/i;

export function search({ parameters, watch }) {
  const asked = { ...Object.fromEntries(parameters), type: parameters.getAll("type") };
  const { receipts, ...filters } = { ...asked, activity: asked.receipts ? "" : "false" };
  // An event's time is its producer's word, and may lie in the future. `0s` ago is now, by the worker's clock.
  if (AGE.test(filters.since ?? "")) filters.until ||= "0s";
  const linkTo = (changes) => href("history", { ...asked, ...changes });
  const [chart, rows, more] = [h("section.card.summary", { hidden: true }), h("div.card.rows"), h("div.more")];

  async function loadAfter(after) {
    const { hits, next, absence } = await get("api/audit/search", { ...filters, limit: 50, after });
    const added = hits.map(row);
    rows.append(...added);
    if (absence) rows.append(empty(absence.reason, absence.advice));
    else if (!rows.children.length) rows.append(empty("No events match", "Try fewer words or a longer time."));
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
  const box = (name, placeholder, value = asked[name]) => searchBox(name, value, placeholder);
  const { since = "", until = "" } = asked;
  const isListed = !until && RANGES.some(([value]) => value === since);
  const typedTime = (time) => (/^\d{4}-.+T.+Z$/.test(time) && Date.parse(time) ? moment(time) : time);
  const onsubmit = (event) => {
    event.preventDefault();
    const { range, type, from, to, ...typed } = Object.fromEntries(new FormData(form));
    const time = range === "typed" ? { since: fromMoment(from.trim()), until: fromMoment(to.trim()) } : { since: range, until: "" };
    go(linkTo({ receipts: "", ...typed, ...time, type: type.split(/[\s,]+/) }));
  };
  const chooseRange = () => {
    if (ranges.value !== "typed") return form.requestSubmit();
    filters.open = true;
    form.elements.from.focus();
  };
  const ranges = h("select", { id: "range", name: "range", onchange: chooseRange }, options([...RANGES, ["typed", "From and to…"]], isListed ? since : "typed"));
  const timeBox = (name, time) => {
    const input = searchBox(name, isListed ? "" : typedTime(time), "YYYY-MM-DD hh:mm");
    input.addEventListener("input", () => (ranges.value = "typed"));
    return input;
  };
  const receipts = h("input", { type: "checkbox", id: "receipts", name: "receipts", checked: Boolean(asked.receipts), onchange: () => form.requestSubmit() });
  const isNarrowed = !isListed || asked.type.length > 0 || ["case", "source", "subject", "where", "receipts"].some((name) => asked[name]);
  const filters = h(
    "details",
    { open: isNarrowed },
    h("summary", "Filters"),
    h(
      "div.filters",
      field("From", timeBox("from", since)),
      field("To", timeBox("to", until)),
      field("Type", box("type", "OrderPlaced, com.example.*", asked.type.join(", "))),
      field("Source", box("source", "/shop")),
      field("Case", box("case", "order/1041")),
      field("Subject", box("subject")),
      field("Field", box("where", "data.status=paid")),
      h("label.check", receipts, "Include activity"),
    ),
  );
  const words = field("Words", box("text", "A name, an id, an address…"));
  const form = h("form.search", { role: "search", onsubmit }, words, field("Time", ranges), h("button.primary", { id: "search" }, "Search"), filters);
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
