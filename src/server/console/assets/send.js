// A form that publishes one event.

import { call, get, parse } from "./api.js";
import { fill, h } from "./dom.js";
import { shortType } from "./format.js";
import { field, heading, options, timelineOf } from "./parts.js";

export function send({ watch }) {
  const input = (name, value, required) => h("input", { name, value, required, autocapitalize: "off", spellcheck: "false" });
  const [type, source, subject] = [input("type", "com.example.hello", true), input("source", "/console", true), input("subject")];
  const data = h("textarea", { name: "data", rows: 14, spellcheck: "false" }, '{\n  "greeting": "Hello"\n}');
  const [examples, problem, button] = [h("div"), h("div", { role: "alert" }), h("button.primary", "Send event")];

  watch(async () => {
    const { hits } = await get("api/audit/search", { activity: false, limit: 100 }).catch(() => ({ hits: [] }));
    const latest = new Map(hits.toReversed().map(({ event }) => [event.type, event]));
    const onchange = ({ target }) => {
      const event = latest.get(target.value);
      if (!event) return;
      [type.value, source.value, subject.value] = [event.type, event.source, event.subject ?? ""];
      data.value = JSON.stringify(event.data, null, 2) ?? "";
    };
    const choices = [["", "Choose a type…"], ...[...latest.keys()].map((name) => [name, shortType(name)])];
    if (latest.size) fill(examples, field("Copy a recent event", h("select", { onchange }, options(choices))));
  });

  async function onsubmit(submission) {
    submission.preventDefault();
    button.disabled = true;
    try {
      const event = {
        specversion: "1.0",
        id: crypto.getRandomValues(new Uint8Array(6)).reduce((id, byte) => id + byte.toString(16).padStart(2, 0), ""),
        time: new Date(),
        type: type.value.trim(),
        source: source.value.trim(),
        subject: subject.value.trim() || undefined,
        data: data.value.trim() ? parse(data.value) : undefined,
      };
      await call("POST", "events", event);
      location.hash = timelineOf(event);
    } catch (error) {
      fill(problem, h("p.problem", error instanceof SyntaxError && "The data is not JSON: ", error.message));
    }
    button.disabled = false;
  }

  const attributes = [field("Type", type), h("div.columns", field("Source", source), field("Subject (optional)", subject))];
  const form = h("form.card.send", { onsubmit }, examples, attributes, field("Data (JSON)", data), problem, h("div.actions", button));
  return [heading("Send an event", "It gets a new id and the present time. You then see what it causes."), form];
}
