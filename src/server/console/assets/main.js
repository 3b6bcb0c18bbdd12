// Signs in, draws the navigation, and shows the page that the URL's fragment names.

import { call, get } from "./api.js";
import { approvals } from "./approvals.js";
import { deadLetters } from "./dead.js";
import { fill, h, show } from "./dom.js";
import { fromNow } from "./format.js";
import { search } from "./history.js";
import { mailbox } from "./mailbox.js";
import { overview } from "./overview.js";
import { parked } from "./parked.js";
import { field, fold, href } from "./parts.js";
import { forgetPlaces, keepPlace, leavePlace } from "./places.js";
import { send } from "./send.js";
import { timeline } from "./timeline.js";
import { flawOf, token } from "./token.js";

const PAGES = {
  overview: { title: "Overview", draw: overview, icon: "M3 12h18M3 12c9 0 8-7 18-7M3 12c9 0 8 7 18 7" },
  history: { title: "History", draw: search, keepsPlace: true, icon: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0M12 7v5l3 2" },
  timeline: { title: "Timeline", draw: timeline, under: "history" },
  approvals: { title: "Approvals", draw: approvals, icon: "M4 4h16v16H4zM8 12l3 3 5-6" },
  parked: { title: "Parked", draw: parked, icon: "M4 4h16v16H4zM10 16V8h2.5a2.5 2.5 0 0 1 0 5H10" },
  dead: { title: "Dead letters", draw: deadLetters, icon: "M12 4l10 16H2zM12 10v4M12 17v.1" },
  mailbox: { title: "Mailbox", draw: mailbox, icon: "M3 5h18v14H3zM3 7l9 6 9-6", isOffered: ({ dev }) => dev },
  send: {
    title: "Send",
    draw: send,
    icon: "M21 3L3 10l7 4 4 7zM21 3L10 14",
    isOffered: ({ dev, can }) => dev && can.includes("publish"),
  },
};

const [header, main] = document.querySelectorAll("header, main");
const logo = () => h("img", { src: "console/logo.svg", alt: "", width: 28, height: 28 });
const isOffered = (page) => page.isOffered?.(session) ?? true;
let session;

function endSession() {
  session = undefined;
  forgetPlaces();
}

function askForToken(problem) {
  endSession();
  document.querySelector("dialog")?.close();
  header.hidden = true;
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    useToken(input.value.trim());
  };
  const form = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1.brand", logo(), "eventfan"),
    h("p.muted", "Enter a token from the config’s ", h("code", "server.tokens"), ", or open the link that the worker printed."),
    field("Token", input),
    problem && h("p.problem", { role: "alert" }, problem),
    h("button.primary", "Sign in"),
  );
  fill(main, form);
  input.focus();
}

function signOut(problem) {
  token.forget();
  askForToken(problem);
}

/** A token is tried before it is kept, so that a wrong one does not sign the other tabs out. */
async function useToken(text) {
  const flaw = flawOf(text);
  if (flaw) return askForToken(flaw);
  try {
    await call("GET", "api/status", undefined, { bearer: text });
  } catch (error) {
    return askForToken(error.message);
  }
  token.set(text);
  endSession();
  return navigate();
}

async function signIn() {
  const hasMailbox = call("HEAD", "api/mailbox").then(() => true, () => false);
  const [me, { name }, dev] = await Promise.all([get("api/me"), get("api/status"), hasMailbox]);
  session = { can: me.can, dev, name };
  const tab = ([page, { title, icon }]) => {
    return h("a", { href: href(page) }, h("svg", { viewBox: "0 0 24 24" }, h("path", { d: icon })), title);
  };
  fill(
    header,
    h("div.brand", logo(), h("div", "eventfan", h("small", { title: name }, name, dev && " · dev"))),
    h("nav", Object.entries(PAGES).filter(([, page]) => page.icon && isOffered(page)).map(tab)),
    h("div.user", h("div", { title: me.name }, me.name, h("small", me.can.join(", "))), h("button", { onclick: () => signOut() }, "Sign out")),
  );
  header.hidden = false;
}

/** What a page gets: its parameters, the token's rights, and a way to load data for as long as it is shown. */
function contextFor(root, parameters) {
  const problem = root.appendChild(h("div", { role: "alert" }));
  const banner = ({ message, detail }) => h("div.problem.banner", message, detail && fold(".aside", "Details", () => detail));
  /** By `load`, so that one that works does not hide the failure of another. */
  const errors = new Map();
  const report = (load, latest) => {
    const error = errors.set(load, latest).values().find(Boolean);
    show(problem, error?.message, () => banner(error));
  };
  return {
    parameters,
    can: (right) => session.can.includes(right),
    /** Runs `load` now, and again every `seconds` if given, unless it returns false. */
    async watch(load, seconds) {
      for (let isFirst = true; root.isConnected; isFirst = false) {
        try {
          if (isFirst || !document.hidden) {
            if ((await load()) === false) seconds = 0;
            report(load);
          }
        } catch (error) {
          report(load, error);
        }
        if (!seconds) break;
        await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
      }
    },
  };
}

async function navigate() {
  document.querySelector("dialog")?.close();
  if (location.hash.startsWith("#token=")) {
    // Unlike a form's encoding, a link leaves `+` as it is.
    const text = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
    history.replaceState(null, "", href("overview"));
    return useToken(text);
  }
  if (!token.get()) return askForToken();
  try {
    if (!session) await signIn();
  } catch (error) {
    if (error.status === 401) token.forget();
    return askForToken(error.message);
  }
  const [, asked, parameters] = /^#?\/?([^?]*)(.*)$/.exec(location.hash);
  const name = Object.hasOwn(PAGES, asked) && isOffered(PAGES[asked]) ? asked : "overview";
  const page = PAGES[name];
  document.title = `${page.title} · ${session.name}`;
  for (const tab of header.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === href(page.under ?? name) ? "page" : null;

  const place = leavePlace();
  const root = place ? returnTo(place) : draw(page, new URLSearchParams(parameters));
  if (page.keepsPlace) keepPlace(root);
}

function draw(page, parameters) {
  const focused = main.contains(document.activeElement) && document.activeElement.id;
  const root = h("div.page");
  fill(main, root);
  root.append(...page.draw(contextFor(root, parameters)).filter(Boolean));
  scrollTo(0, 0);
  ((focused && document.getElementById(focused)) || root.querySelector("h1")).focus();
  return root;
}

function returnTo({ root, scroll, focused }) {
  fill(main, root);
  // What was typed there belongs to the search that it led to.
  root.querySelector("form")?.reset();
  scrollTo(0, scroll);
  (root.contains(focused) ? focused : root.querySelector("h1")).focus({ preventScroll: true });
  return root;
}

if (JSON.rawJSON) {
  addEventListener("hashchange", navigate);
  addEventListener("unauthorized", () => session && signOut("The worker no longer knows this token."));
  token.onChange(() => {
    endSession();
    navigate();
  });
  addEventListener("keydown", (event) => {
    const box = document.getElementById("text");
    if (event.key !== "/" || !session || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    if (box) box.focus();
    else location.hash = href("history");
  });
  setInterval(() => {
    for (const time of document.querySelectorAll("time.ago")) time.textContent = fromNow(time.dateTime);
  }, 10_000);
  navigate();
} else {
  fill(main, h("p.problem", "This browser is too old to show numbers exactly. Please update it."));
}
