// Descriptions of alarms and incidents.

import {
  countHoursBetween,
  formatCount,
  formatDayAndHour,
  formatDuration,
  formatGroupName,
  formatPercent,
  formatSigned,
  formatTraffic,
} from "./format.js";

export const KINDS = {
  drop: "Drop",
  rise: "Rise",
  silent: "Silent",
  stuck: "Stuck",
  rescaled: "Rescaled",
};
const FEED_KINDS = ["silent", "stuck", "rescaled"];
const ENDINGS = {
  new_normal: " That is now taken as normal.",
  escalation: " Then it went dark.",
  correction: " The record was later corrected.",
};

export const getTone = ({ kind }) => (FEED_KINDS.includes(kind) ? "silent" : "alarm");

const formatFactor = (ratio) => formatTraffic(Number(ratio.toPrecision(2)));

function describeSize({ kind, expected, actual, is_traffic: isTraffic, measure }) {
  if (kind === "silent") return "No records";
  if (kind === "stuck") return "The same value in each record";
  if (kind === "rescaled") return `A change of unit${describeRescaling(actual / expected)}`;
  const ratio = actual / expected;
  const gap = formatPercent(Math.min(Math.abs(ratio - 1), actual ? 0.99 : 1));
  if (!isTraffic) {
    const direction = kind === "drop" ? "below" : "above";
    const size = !expected ? direction : ratio >= 2 ? `${formatFactor(ratio)} times` : `${gap} ${direction}`;
    return `${measure || "Values"} ${size} the expected level`;
  }
  if (!actual) return "No traffic";
  if (!expected) return "Unexpected traffic";
  if (ratio >= 2) return `${formatFactor(ratio)} times the expected traffic`;
  return `${gap} ${ratio < 1 ? "less" : "more"} than expected`;
}

const describeRescaling = (ratio) =>
  ratio > 0 && Number.isFinite(ratio)
    ? ` (${ratio > 1 ? "×" : "÷"}${formatFactor(Math.max(ratio, 1 / ratio))})`
    : "";

function describeFigures({ kind, expected, actual, is_traffic: isTraffic }) {
  if (FEED_KINDS.includes(kind) || !(expected || actual)) return "";
  const verb = isTraffic ? "carried" : "averaged";
  return `: it ${verb} ${formatTraffic(actual)} against an expected ${formatTraffic(expected)}`;
}

const describePeriod = ({ start, end }) =>
  end
    ? `for ${formatDuration(countHoursBetween(start, end))} from ${formatDayAndHour(start)}`
    : `since ${formatDayAndHour(start)}`;

/** Return the traffic that an alarm or an incident lost or gained, or else its kind. */
export const formatImpact = ({ kind, expected, actual, is_traffic: isTraffic }) =>
  isTraffic ? formatSigned(actual - expected) : KINDS[kind];

/** Describe an alarm or an incident: "97% less than expected since Mon 17:00". */
export const summarizeAlarm = (fault) => `${describeSize(fault)} ${describePeriod(fault)}`;

export const describeAlarm = (alarm) =>
  `${summarizeAlarm(alarm)}${describeFigures(alarm)}.${ENDINGS[alarm.closed_by] ?? ""}`;

export const formatScope = ({ scope, group }) =>
  !group ? scope : scope === "all" ? "Whole network" : formatGroupName(scope);

/** Return the sentences on an incident's neighbours and its parent. */
export const describeRelations = ({ neighbour_count: neighbourCount, parent }) =>
  (neighbourCount ? ` Its traffic moved to ${formatCount(neighbourCount, "neighbour")}.` : "") +
  (parent ? " A wider incident took it over." : "");
