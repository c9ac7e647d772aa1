// Numbers and times as people read them. What is unknown is a dash.

const or = (format) => (value) => (value == null ? "–" : format(value));
const number = (options) => or(new Intl.NumberFormat("en", options).format);

export const count = number({ maximumFractionDigits: 0 });
export const decimal = number({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = number({ style: "percent", maximumFractionDigits: 1, roundingMode: "halfEven" });
export const cost = number({
  maximumFractionDigits: 2,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

export const duration = or((seconds) => {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${Number((Math.max(0, seconds) / size).toFixed(seconds / size < 10 ? 1 : 0))} ${unit}`;
});

const dated = (options) => {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return or((seconds) => format.format(seconds * 1000));
};

export const clock = dated({ timeStyle: "short" });
export const dayAndHour = dated({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
export const moment = dated({ dateStyle: "medium", timeStyle: "medium" });

export function relative(seconds) {
  const past = Date.now() / 1000 - seconds;
  const [size, unit] = UNITS.find(([size]) => Math.abs(past) >= size) ?? [];
  if (Math.abs(past) < 5) return "just now";
  const amount = `${Math.floor(Math.abs(past) / size)} ${unit}`;
  return past > 0 ? `${amount} ago` : `in ${amount}`;
}

export const plural = (amount, thing) => `${count(amount)} ${thing}${amount === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const title = (name) => words(name).replace(/^./, (first) => first.toUpperCase());
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
