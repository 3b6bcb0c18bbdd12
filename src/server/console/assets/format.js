// Numbers, times and names for people.

const whole = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en");
const UNITS = Object.entries({ year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60, second: 1 });

export const count = (number) => whole.format(number);
export const compact = (number) => rough.format(number);
/** For a rate, whose small values must not look like none. */
export const roughly = (number) => (number > 0 && number < 0.1 ? "<0.1" : compact(number));
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** Such as `2027-01-31 09:00:00`, in the browser's time zone. */
export function moment(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().replace("T", " ").slice(0, -5);
}

/** What `moment` writes, or the start of it, as a time for the API. Other text, such as `2h`, stays as it is. */
export function fromMoment(text) {
  const [, day, time = "00:00"] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/.exec(text) ?? [];
  const date = new Date(`${day}T${time}`);
  // JavaScript would take 31 February for a day in March.
  return day && !Number.isNaN(+date) && moment(date).startsWith(day) ? date.toISOString() : text;
}

const unitFor = (seconds) => UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? UNITS.at(-1);

/** Such as `3 minutes`. */
export function duration(seconds) {
  const [unit, length] = unitFor(seconds);
  return plural(Math.round(seconds / length), unit);
}

/** Such as `3 minutes ago` or `in 2 days`. */
export function fromNow(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 10) return "just now";
  const [unit, length] = unitFor(seconds);
  return relative.format(Math.round(seconds / length), unit);
}

/** A type without the packages that Java classes bring. */
export const shortType = (type) => /\.([A-Z][^.]*)$/.exec(type)?.[1] ?? type;
