// The mail that `eventfan dev` has caught.

import { get } from "./api.js";
import { h, show, sync } from "./dom.js";
import { ago, empty, facts, fold, heading, stamp } from "./parts.js";

export function mailbox({ watch }) {
  const [list, none] = [h("div"), h("div")];
  watch(async () => {
    const { messages } = await get("api/mailbox");
    sync(list, messages, (message) => message.id, row);
    show(none, !messages.length, () => empty("No mail yet"));
  }, 2);
  return [heading("Mailbox", "Mail is caught here, and none leaves this machine. Its links work."), h("div.card.rows", list, none)];
}

function row({ subject, from, to, time, text, html }) {
  const summary = [h("strong", subject), h("span.muted", to.join(", ")), ago(time)];
  return fold(".row.mail", summary, () => [
    facts([["From", from], ["To", to.join(", ")], ["Sent", stamp(time)]]),
    html ? [frame(html), text && fold(".aside", "Plain text", () => h("pre", text))] : h("pre", text),
  ]);
}

/** The frame runs no script, sends no form and loads nothing. Unlike `srcdoc`, its own policy can allow mail's styles. */
function frame(html) {
  const onload = () => {
    const page = node.contentDocument;
    page.documentElement.innerHTML = html;
    for (const link of page.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
    node.style.height = `${page.documentElement.scrollHeight}px`;
  };
  const sandbox = "allow-same-origin allow-popups allow-popups-to-escape-sandbox";
  const node = h("iframe", { sandbox, src: "console/frame.html", title: "The mail", onload });
  return node;
}
