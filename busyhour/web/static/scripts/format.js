// Numbers and times as the page shows them. Times are in the network's zone, not the browser's.

const HOUR = 3_600_000;
const SUFFIXES = ["", "k", "M", "G", "T", "P", "E", "Z", "Y"];
const NEAR_HOURS = 96; // within which a weekday names a day
const figures = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
let zone, now, formats;

export function setClock(timeZone, clock) {
  now = addHours(clock, 0);
  if (timeZone === zone) return;
  zone = timeZone;
  const format = (parts) =>
    new Intl.DateTimeFormat("en-GB", { timeZone, weekday: "short", ...parts });
  const hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const date = { day: "numeric", month: "short" };
  formats = {
    day: format({ day: "numeric" }),
    near: format(hour),
    far: format({ ...hour, ...date }),
    full: format({ ...hour, ...date, year: "numeric" }),
  };
}

export const addHours = (time, hours) => new Date(time).getTime() + hours * HOUR;
export const countHoursBetween = (first, last) => (addHours(last, 0) - addHours(first, 0)) / HOUR;
export const day = (time) => formats.day.format(new Date(time));
export const formatDateAndHour = (time) => formats.far.format(new Date(time));
export const formatDayAndHour = (time) =>
  Math.abs(countHoursBetween(now, time)) < NEAR_HOURS
    ? formats.near.format(new Date(time))
    : formatDateAndHour(time);
export const formatFullTime = (time) => `${formats.full.format(new Date(time))} ${zone}`;

export const formatInteger = (number) => number.toLocaleString("en");
export const formatCount = (number, noun) =>
  `${formatInteger(number)}\u00a0${noun}${number === 1 ? "" : "s"}`;
export const formatPercent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
/** A forecast is never certain. */
export const formatProbability = (share) =>
  share >= 0.995 ? ">99%" : share < 0.005 ? "<1%" : formatPercent(share);
export const formatDuration = (hours) =>
  hours < 1
    ? formatCount(Math.round(60 * hours), "minute")
    : hours < 72
      ? formatCount(Math.floor(hours), "hour")
      : formatCount(Math.floor(hours / 24), "day");

export function formatTraffic(value) {
  if (value === null) return "–";
  const rounded = Number(value.toPrecision(3));
  const thousands = Math.min(Math.floor(Math.log10(Math.max(rounded, 1)) / 3), SUFFIXES.length - 1);
  return figures.format(rounded / 1000 ** thousands) + SUFFIXES[thousands];
}

export const formatSigned = (value) =>
  (value < 0 ? "−" : value > 0 ? "+" : "") + formatTraffic(Math.abs(value));
export const formatRange = (lower, upper) => `${formatTraffic(lower)} to ${formatTraffic(upper)}`;

let measureSuffixes = [];

/** Set the measures from the names of the network's totals, such as "all/dl". */
export function setMeasures(totals) {
  const suffixes = totals.map((total) => total.slice("all".length)).filter(Boolean);
  measureSuffixes = suffixes.sort((a, b) => b.length - a.length);
}

/** Return "site=A17" for "site=A17/dl". */
export function stripMeasure(name) {
  const suffix = measureSuffixes.find((candidate) => name.endsWith(candidate));
  return suffix ? name.slice(0, -suffix.length) : name;
}

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;

/** Enclose a right-to-left `text` in Unicode isolates, so that it keeps its order in a sentence. */
export const isolateText = (text) => (RIGHT_TO_LEFT.test(text) ? `\u2068${text}\u2069` : text);

/** Return "site A17" for "site=A17", and "site A17 (dl)" for "site=A17/dl". */
export function formatGroupName(group) {
  const stem = stripMeasure(group);
  const name = stem.replace(/=(.*)/s, (_, value) => ` ${isolateText(value)}`);
  return name + (stem === group ? "" : ` (${group.slice(stem.length + 1)})`);
}

export function mean(values) {
  const known = values.filter((value) => value !== null);
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
}
