// The network as a whole: its state, the tiles, the total and the running accuracy.

import { plotChart } from "./charts.js";
import { describeTotal } from "./detail.js";
import { button, byId, createElement, replaceChildren, showOptions, span } from "./dom.js";
import {
  formatInteger,
  formatCount,
  formatDuration,
  formatFullTime,
  countHoursBetween,
  mean,
  formatPercent,
} from "./format.js";
import { buildTimeline } from "./timeline.js";

const STALE_HOURS = 3;

const computeDayMean = (network, field) =>
  mean(network.accuracy.slice(0, 24).map((step) => step[field]));

export function showNotice(text, isLive = false) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
  byId("clock").className = `clock ${isLive ? "good" : "risk"}`;
}

export function showStatus(network) {
  const { clock, connected } = network;
  const source = network.simulated ? "Simulated network" : network.file;
  Object.assign(byId("source"), { textContent: source, hidden: !source });
  const age = clock && !source ? countHoursBetween(clock, Date.now()) : 0;
  const isStale = age > STALE_HOURS && !network.loading;
  byId("clock").textContent = clock
    ? formatFullTime(clock) + (isStale ? ` · ${formatDuration(age)} ago` : "")
    : "";
  showNotice(getNoticeText(network, source), connected && !isStale);
}

function getNoticeText(network, source) {
  if (network.refused)
    return "Some cells are missing, because the viewer is out of memory. Raise viewer.memory_mb.";
  if (source) return network.loading ? "The model is learning the history…" : "";
  if (network.connecting) return "The viewer is connecting to Kafka…";
  if (!network.connected) return "The viewer cannot reach Kafka, and keeps trying.";
  if (network.loading) return "Older hours are still being read…";
  if (!network.series) return "No forecasts have arrived yet. Is a worker running?";
  // Ids match only once a shard's report has named the measures.
  const hasNoMatch = network.groups === 0 && network.shards.length;
  return hasNoMatch ? "None of these cells is in the groups file." : "";
}

export function showTiles(network, actions) {
  const tile = (label, value, tone, caption, onclick) =>
    button(
      label,
      { className: `tile ${tone}`, onclick },
      span("label", label),
      createElement("strong", {}, value),
      span("hint", caption),
    );
  const counter = (label, number, tone, caption, list) =>
    tile(label, formatInteger(number), number ? tone : "actual", caption, () =>
      actions.list({ list }),
    );
  const past = `open now; ${formatInteger(network.incidents)} in ${formatDuration(network.history_hours)}`;
  const soon = network.with_capacity ? "may fill up within 24 hours" : "no capacities are set";
  const [error, baseline] = [
    computeDayMean(network, "error"),
    computeDayMean(network, "baseline_error"),
  ];
  const measured = error !== null && baseline !== null;
  replaceChildren("tiles", [
    counter(
      "Cells",
      network.cells,
      "actual",
      `${formatInteger(network.with_capacity)} with a capacity`,
      "load",
    ),
    counter("Incidents", network.open_incidents, "alarm", past, "alarms"),
    counter("At risk", network.at_risk, "risk", soon, "risk"),
    counter("Silent", network.silent, "silent", "not reporting", "silence"),
    tile(
      "Forecast error",
      error === null ? "–" : formatPercent(error, 1),
      measured && error < baseline ? "good" : "actual",
      measured ? `${formatPercent(baseline, 1)} for last week's value` : "not compared yet",
      () => byId("accuracy-chart").scrollIntoView({ block: "center" }),
    ),
  ]);
}

export function showTotal(total, network) {
  showOptions("measure", network.totals, total.group);
  byId("total-hint").textContent = describeTotal(total).join(" ");
  plotChart("total", buildTimeline(total, "mean"));
}

export function showAccuracy(network) {
  const column = (field) => network.accuracy.map((step) => step[field]);
  const x = column("horizon");
  const every = x.length > 48 ? 24 : x.length > 6 ? 6 : 1;
  const coverage = computeDayMean(network, "coverage");
  byId("accuracy-hint").textContent =
    coverage === null
      ? "Not measured yet: it takes a few days of traffic."
      : `As a share of traffic. The band held ${formatPercent(coverage)} of hours.`;
  plotChart("accuracy", {
    x,
    ticks: x
      .filter((hours) => hours === 1 || hours % every === 0)
      .map((hours) => [hours, `${hours} h`]),
    title: (hours) => `${formatCount(hours, "hour")} ahead`,
    format: (share) => `${Number((100 * share).toFixed(1))}%`,
    curves: [
      { name: "Busyhour", style: "forecast bold", y: column("error") },
      { name: "Last week's value", style: "dashed", y: column("baseline_error") },
    ],
  });
}
