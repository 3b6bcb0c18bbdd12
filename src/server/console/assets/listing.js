// A list of deliveries that can be filtered and paged, and that refreshes itself: dead letters, or parked ones.

import { get, parse } from "./api.js";
import { fill, h, show, sync } from "./dom.js";
import { count, plural, shortType } from "./format.js";
import { caseLink, empty, facts, field, fold, go, href, json, options, searchBox, timelineOf } from "./parts.js";

const PAGE = 50;
const POLL_SECONDS = 3;
/** A search through masked records can take long, so the next refresh waits this many times as long as it took. */
const REST = 4;
const FILTERS = ["sink", "cause", "event", "case", "subject", "route"];

/**
 * `kind.name` names the page, its path in the API and the list in the answer. The rest of `kind` says how to show it:
 * `nouns` for one and many, `none` for an empty list, an item's `summary`, `particulars` and `controls`, and
 * optionally `controlsForAll`. Controls get a function that reloads the list.
 */
export function listing({ parameters, watch }, kind) {
  const path = `api/${kind.name}`;
  const filter = Object.fromEntries(FILTERS.map((name) => [name, parameters.get(name)]).filter(([, value]) => value));
  const isFiltered = Object.keys(filter).length > 0;
  const linkTo = (skip) => href(kind.name, { ...filter, skip: skip || "" });
  const [note, list, pager, sinks] = [h("div"), h("div"), h("div.more"), h("select", { id: "sink", name: "sink" })];
  const updaters = new WeakMap();
  let skip = Math.max(0, Math.trunc(parameters.get("skip")) || 0);
  let configured;
  let latestLoad = 0;
  let restsUntil = 0;

  async function fetchPage() {
    try {
      return await get(path, { ...filter, skip, limit: PAGE });
    } catch (error) {
      // The API takes a sink for a typo once it is in neither the config nor the list.
      const isGone = error.status === 400 && filter.sink && !configured.includes(filter.sink);
      if (isGone) return { [kind.name]: [], total: 0, sinks: {} };
      throw error;
    }
  }

  async function load() {
    const thisLoad = ++latestLoad;
    const page = await fetchPage();
    if (thisLoad !== latestLoad || !list.isConnected) return;
    const items = page[kind.name];
    if (skip > 0 && skip >= page.total) {
      skip = Math.max(0, Math.ceil(page.total / PAGE) - 1) * PAGE;
      history.replaceState(history.state, "", linkTo(skip));
      return load();
    }
    show(note, [page.total, skip], () => caption(page.total, items.length));
    sync(list, items, ({ id, position }) => JSON.stringify([id, position]), row);
    for (const [index, item] of items.entries()) updaters.get(list.children[index])(item);
    show(pager, page.total > PAGE && [skip, skip + PAGE < page.total], ([, hasNext]) => pageLinks(hasNext));
    listSinks(Object.keys(page.sinks));
  }

  function caption(total, shown) {
    if (!total) return empty(`No ${kind.nouns[1]}`, isFiltered ? "None matches this filter." : kind.none);
    const range = total > PAGE && `, showing ${count(skip + 1)} to ${count(skip + shown)}`;
    const controls = kind.controlsForAll?.({ filter, isFiltered, total }, load);
    return h("div.caption", h("h2", plural(total, ...kind.nouns), range), controls && h("div.actions", controls));
  }

  function pageLinks(hasNext) {
    const link = (label, to) => h("a.button", { href: linkTo(to) }, label);
    const [first, previous] = [link("First page", 0), link("Previous page", Math.max(0, skip - PAGE))];
    return h("div.actions", skip > PAGE && first, skip > 0 && previous, hasNext && link("Next page", skip + PAGE));
  }

  /** A row changes in place, so that an open one stays open. */
  function row(item) {
    const itemPath = `${path}/${encodeURIComponent(item.id)}`;
    const [summary, particulars] = [h("div.contents"), h("div")];
    const node = fold(".row.letter", summary, () => {
      const original = h("div.body");
      const showRecord = (whole) => fill(original, record(whole.record));
      get(itemPath).then(showRecord, (error) => fill(original, h("p.problem", error.message)));
      const timeline = item.event && h("a.button", { href: timelineOf(item.event) }, "Timeline");
      return [h("div.actions", kind.controls(item, itemPath, load), timeline), particulars, original];
    });
    updaters.set(node, (latest) => {
      show(summary, latest, () => h("div.contents", kind.summary(latest)));
      show(particulars, latest, () => facts([...kind.particulars(latest), ...commonFacts(latest)]));
    });
    return node;
  }

  function listSinks(listed) {
    const names = new Set([...configured, ...listed, filter.sink].filter(Boolean));
    const label = (name) => (configured.includes(name) ? name : `${name} (not in the config)`);
    const choices = [["", "Every sink"], ...[...names].sort().map((name) => [name, label(name)])];
    sync(sinks, choices, ([name]) => name, (choice) => options([choice], filter.sink ?? "")[0]);
  }

  async function refresh() {
    if (performance.now() < restsUntil) return;
    configured ??= (await get("api/status")).sinks.map(({ name }) => name);
    const start = performance.now();
    await load();
    restsUntil = performance.now() + REST * (performance.now() - start);
  }

  // Until the names have come, the form must still pass on the sink that is in effect.
  fill(sinks, options([[filter.sink ?? "", filter.sink ?? "Every sink"]]));
  watch(refresh, POLL_SECONDS);
  return [filterForm(kind.name, filter, sinks), h("div.card.rows", note, list), pager];
}

function filterForm(page, filter, sinks) {
  const box = (name, placeholder) => searchBox(name, filter[name], placeholder);
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    go(href(page, Object.fromEntries(typed)));
  };
  sinks.addEventListener("change", () => form.requestSubmit());
  const exact = [field("Event id", box("event")), field("Case", box("case")), field("Subject", box("subject")), field("Route", box("route"))];
  const isNarrowed = Boolean(filter.event || filter.case || filter.subject || filter.route);
  const form = h(
    "form.search",
    { role: "search", onsubmit },
    field("Cause contains", box("cause")),
    field("Sink", sinks),
    h("button", { id: "filter" }, "Filter"),
    h("details", { open: isNarrowed }, h("summary", "By event id, case, subject or route"), h("div.filters", exact)),
  );
  return form;
}

/** What was to go where, and the names by which people know its event. */
export function deliveryCell({ event, sink, case: caseName, subject }) {
  const names = [["event", event.id], ["case", caseName], ["subject", subject]].filter(([, value]) => value);
  const labelled = names.map(([label, value]) => h("span", `${label} `, h("b", value)));
  return h("span", h("strong", { title: event.type }, shortType(event.type)), " to ", sink, h("small.names", labelled));
}

function commonFacts(item) {
  const { topic, partition, offset } = item.position;
  return [
    ["Event", item.event && `${item.event.id} from ${item.event.source}`],
    ["Case", caseLink(item.case)],
    ["Subject", item.subject],
    ["Route", item.route],
    ["Recipient", item.recipient],
    ["Attempts", item.attempts],
    ["Kafka", `${topic}/${partition}@${offset}`],
    ["Id", h("code", item.id)],
  ];
}

/** The Kafka record as it came, or its masked event for a token that may only read. */
function record({ key, headers, value }) {
  const text = (blob) => (blob?.base64 ? `base64: ${blob.base64}` : blob);
  const pairs = [["Key", text(key)], ...headers.map(([name, blob]) => [name, text(blob)])];
  try {
    return [facts(pairs), value && json(parse(text(value)))];
  } catch {
    return [facts(pairs), h("pre", text(value))];
  }
}
