// Dead letters: inspect, replay, drop.

import { call, get, parse } from "./api.js";
import { fill, h, show, sync } from "./dom.js";
import { count, plural, shortType } from "./format.js";
import { action, badge, caseLink, confirmed, empty, facts, field, fold, go, heading, href } from "./parts.js";
import { json, options, stamp, timelineOf, toast } from "./parts.js";

const PAGE = 50;

export function deadLetters({ parameters, watch, can }) {
  const [sink, cause, skip] = [parameters.get("sink"), parameters.get("cause"), Number(parameters.get("skip")) || 0];
  const [note, list, more] = [h("div"), h("div"), h("div.more")];

  async function load() {
    const { dead, total } = await get("api/dead", { sink, cause, skip, limit: PAGE });
    const none = () => empty("No dead letters", sink || cause ? "None matches this filter." : "Nothing has been refused.");
    const shown = total > PAGE && `, showing ${count(skip + 1)} to ${count(skip + dead.length)}`;
    fill(note, dead.length ? h("h2.caption", plural(total, "dead letter"), shown) : none());
    sync(list, dead, (letter) => letter.id + letter.time, row);
    show(more, skip + PAGE < total, () => h("a.button", { href: href("dead", { sink, cause, skip: skip + PAGE }) }, "Next page"));
  }

  function row(letter) {
    const path = `api/dead/${encodeURIComponent(letter.id)}`;
    const replay = async () => {
      const { delivered, refused } = await call("POST", `${path}/replay`);
      if (delivered) toast("Replayed.");
      else if (refused) toast("Refused again. The letter stays, with its new cause.", "bad");
      else toast(letter.sink ? "The routes no longer send this event to its sink." : "The record is still unreadable.", "warn");
      await load();
    };
    const drop = async () => {
      if (!(await confirmed("Drop this dead letter?", "It is removed without being delivered.", "Drop", ".danger"))) return;
      await call("DELETE", path);
      toast("Dropped.");
      await load();
    };
    const body = () => {
      const original = h("div.body");
      watch(async () => fill(original, record((await get(path)).record)));
      const timeline = letter.event && h("a.button", { href: timelineOf(letter.event) }, "Timeline");
      const controls = can("operate") && [action(".primary", "Replay", replay), action(".danger", "Drop", drop)];
      return [h("div.actions", controls, timeline), particulars(letter), original];
    };
    const what = letter.event ? [h("strong", shortType(letter.event.type)), " to ", letter.sink] : badge("unreadable");
    return fold(".row.letter", [stamp(letter.time), h("span", what), h("span.cause", letter.cause)], body);
  }

  const onsubmit = (event) => {
    event.preventDefault();
    go(href("dead", Object.fromEntries(new FormData(form))));
  };
  const sinks = h("select", { id: "sink", name: "sink", onchange: () => form.requestSubmit() });
  const causes = h("input", { id: "cause", name: "cause", type: "search", value: cause });
  const form = h("form.search", { onsubmit }, field("Cause contains", causes), field("Sink", sinks), h("button", { id: "filter" }, "Filter"));
  const listSinks = (status) => fill(sinks, options([["", "Every sink"], ...status.sinks.map(({ name }) => [name, name])], sink));
  watch(() => Promise.all([load(), get("api/status").then(listSinks)]));

  const hint = can("operate") ? "Each stays until it is replayed or dropped." : "This token can look, but not replay or drop.";
  return [heading("Dead letters", `Deliveries that were refused. ${hint}`), form, h("div.card.rows", note, list), more];
}

function particulars(letter) {
  const { topic, partition, offset } = letter.position;
  return facts([
    ["Cause", letter.cause],
    ["Route", letter.route],
    ["Recipient", letter.recipient],
    ["Attempts", letter.attempts],
    ["Case", caseLink(letter.case)],
    ["Kafka", `${topic}/${partition}@${offset}`],
    ["Id", h("code", letter.id)],
  ]);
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
