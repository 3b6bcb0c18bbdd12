// The token. All tabs of this console share it, and it leaves the browser only as a header.

/** A proxy may serve several deployments on one origin. */
const KEY = `token ${location.pathname}`;

export const token = {
  get: () => localStorage.getItem(KEY),
  set: (value) => localStorage.setItem(KEY, value),
  forget: () => localStorage.removeItem(KEY),
  /** Calls back when another tab signs in or out. */
  onChange: (listener) => addEventListener("storage", ({ key }) => (key === KEY || key === null) && listener()),
};

/** Why this text cannot be a token, if it cannot. A browser would refuse to send it. */
export function flawOf(text) {
  const [stranger] = /[^ -~]/u.exec(text) ?? [];
  if (!stranger) return null;
  if (/\p{Quotation_Mark}/u.test(stranger)) return "The token has curly quotes in it. Enter it without them.";
  return "The token has a character that no token has, perhaps an invisible one. Copy it again from the config.";
}
