// The open cell or group: its history, its forecast and what they mean.

import { KINDS, describeAlarm, describeRelations, formatScope, getTone } from "./alarms.js";
import { plotChart } from "./charts.js";
import { byId, createElement, showFields, replaceChildren, link, span, tag } from "./dom.js";
import {
  formatTraffic,
  formatRange,
  formatProbability,
  formatInteger,
  formatCount,
  formatDayAndHour,
  formatDuration,
  formatGroupName,
  addHours,
  formatPercent,
  formatSigned,
  stripMeasure,
} from "./format.js";
import { buildTimeline } from "./timeline.js";

const PARTS = {
  usual_shape: "Usual shape",
  recent_level: "Recent level",
  calendar: "Calendar",
  regime: "Regime's correction",
};
const ENDED_ALARMS = 3;

function showHeading(name, flags, sentences, hasBody = true) {
  Object.assign(byId("cell-name"), {
    textContent: name,
    className: name.length > 32 ? "long" : "",
  });
  replaceChildren("cell-flags", flags);
  replaceChildren(
    "cell-verdict",
    sentences.filter(Boolean).map((sentence) => createElement("p", {}, sentence)),
  );
  byId("cell-body").hidden = !hasBody;
}

export function showMissing({ series, group }) {
  const noun = group ? "group" : "cell";
  showHeading(
    series ?? formatGroupName(group),
    [],
    [`The viewer holds no ${noun} of this name.`],
    false,
  );
}

export function describeTotal({ hours, origin, cells, silent }) {
  const day = hours.filter(({ timestamp }) => timestamp > origin).slice(0, 24);
  const { timestamp, mean, lower, upper } = day.reduce((a, b) => (b.mean > a.mean ? b : a));
  const estimated = silent ? `, with an estimate for ${formatCount(silent, "silent one")}` : "";
  return [
    `The sum of ${formatCount(cells, "cell")}${estimated}.`,
    `The busiest of the next ${formatCount(day.length, "hour")} is ${formatDayAndHour(timestamp)}, at ${formatTraffic(mean)} (${formatRange(lower, upper)}).`,
  ];
}

const createSeverityTag = ({ severity }) => span(`severity ${severity}`, severity);

/** Return a link that opens `incident` in the list, and keeps the current `subject` open. */
const createIncidentLink = (text, incident, subject, actions) =>
  link(text, () => actions.list({ list: "alarms", incident, ...subject }));

function describeIncident(incident, actions) {
  const text = describeAlarm(incident) + describeRelations(incident);
  const parentLink = incident.parent && createIncidentLink("Show it", incident.parent, {}, actions);
  return incident.end
    ? span("", tag("", "Ended"), " ", text, " ", parentLink)
    : span("urgent", text);
}

/** Shade the hours of `faults`, which are alarms or incidents. An open one reaches to `clock`. */
function shadeFaults(chart, faults, clock) {
  for (const fault of faults) {
    // An hour's value is drawn at its start, so the shade reaches half an hour to either side.
    const from = addHours(fault.start, -0.5);
    const to = fault.end ? addHours(fault.end, -0.5) : Math.max(addHours(clock, 0), from);
    if (to > chart.x[0])
      chart.spans.push({ name: KINDS[fault.kind], style: getTone(fault), from, to });
  }
  return chart;
}

export function showGroup(total, network, actions) {
  const open = total.incidents.filter((incident) => !incident.end);
  const ended = total.incidents.filter((incident) => incident.end).slice(0, ENDED_ALARMS);
  showHeading(
    total.group === "all" ? "Whole network" : formatGroupName(total.group),
    open.flatMap((incident) => [
      tag(getTone(incident), KINDS[incident.kind]),
      createSeverityTag(incident),
    ]),
    [
      ...open.map((incident) => describeIncident(incident, actions)),
      describeTotal(total).join(" "),
      ...ended.map((incident) => describeIncident(incident, actions)),
    ],
  );
  const members = () => actions.list({ within: total.group, group: total.group });
  showFields("cell-facts", [
    [
      "Last hour",
      formatTraffic(total.hours.find((hour) => hour.timestamp === total.origin).actual),
    ],
    ["Members", link(formatCount(total.cells, "cell"), members)],
  ]);
  byId("why").hidden = true;
  plotChart("cell", shadeFaults(buildTimeline(total, "mean"), total.incidents, network.clock));
}

export function showCell(cell, network, actions) {
  const open = cell.alarms.filter((alarm) => !alarm.end);
  const ended = cell.alarms.filter((alarm) => alarm.end).slice(0, ENDED_ALARMS);
  const isSilent = cell.silent_hours > 0;
  const changes = open.filter((alarm) => alarm.kind !== "silent");
  showHeading(
    cell.series_id,
    [
      ...changes.map((alarm) => tag(getTone(alarm), KINDS[alarm.kind])),
      cell.at_risk && tag("risk", "At risk"),
      isSilent && tag("silent", "Silent"),
      cell.provisional && tag("", "Hour not complete"),
    ],
    [
      ...changes.map((alarm) => span("urgent", describeAlarm(alarm))),
      ...cell.incidents.map((incident) => describeMembership(incident, cell, actions)),
      isSilent ? describeSilence(cell) : describePeak(cell),
      ...ended.map((alarm) => span("", tag("", "Ended"), " ", describeAlarm(alarm))),
    ],
  );
  showFields("cell-facts", buildFields(cell, actions));
  byId("why").hidden = isSilent || !cell.busy_parts;
  if (cell.busy_parts) showBusyParts(cell);
  plotChart("cell", buildChart(cell, network.clock));
}

/** Name an open incident that includes `cell`, unless it consists of the cell's alarms alone. */
function describeMembership(incident, { series_id: series }, actions) {
  if (!incident.group && incident.scope === stripMeasure(series))
    return describeRelations(incident).trim();
  const name = createIncidentLink(formatScope(incident), incident.incident, { series }, actions);
  return span("", `Part of a ${incident.severity} incident: `, name);
}

const describeSilence = (cell) =>
  `Nothing has arrived since ${formatDayAndHour(addHours(cell.origin, 1))}. This is its last forecast.`;

function describePeak(cell) {
  const fullness = cell.capacity
    ? `, ${formatPercent(cell.peak / cell.capacity)} of its capacity`
    : "";
  const peak = `Expected to peak at ${formatTraffic(cell.peak)} around ${formatDayAndHour(cell.busy_hour)}${fullness}.`;
  if (cell.hours_to_exceed === null) return peak;
  const from = formatDayAndHour(addHours(cell.origin, cell.hours_to_exceed));
  return `${peak} ${formatProbability(cell.exceed_chance)} chance of overload, from about ${from}.`;
}

function buildFields(cell, actions) {
  const { series_id: series, regime, shard, silent_hours: silentHours } = cell;
  const last = silentHours ? `Last report, ${formatDuration(silentHours)} ago` : "Last hour";
  const band =
    cell.peak_lower !== null && span("hint", ` ${formatRange(cell.peak_lower, cell.peak_upper)}`);
  const buildGroupField = (group) => {
    const [, level, name] = stripMeasure(group).match(/^(.*?)=(.*)$/s);
    return [level, link(name, () => actions.open({ group }))];
  };
  return [
    [last, formatTraffic(cell.actual)],
    !silentHours && ["Peak", span("", formatTraffic(cell.peak), band)],
    cell.capacity !== null && ["Capacity", formatTraffic(cell.capacity)],
    cell.channels !== null && ["Channels needed", formatInteger(cell.channels)],
    ...cell.groups.map(buildGroupField),
    ...Object.entries(cell.other_measures).map(([measure, id]) => [
      "Other measure",
      link(measure, () => actions.open({ series: id })),
    ]),
    cell.source !== "model" && ["Fallback", cell.source.replaceAll("_", " ")],
    cell.regime_name && [
      "Regime",
      link(cell.regime_name, () => actions.list({ regime, shard, series })),
    ],
  ];
}

/** The parts are rounded alike, and the largest takes the remainder, so that they still add up. */
function showBusyParts({ busy_parts: parts, busy_load: load, busy_hour: hour }) {
  const values = Object.keys(PARTS).map((part) => parts[part]);
  const sizes = values.map(Math.abs);
  const largest = Math.max(...sizes);
  const unit = 10 ** (Math.floor(Math.log10(Math.max(largest, load) || 1)) - 2);
  const [total, ...units] = [load, ...values].map((value) => Math.round(value / unit));
  units[sizes.indexOf(largest)] += units.reduce((rest, item) => rest - item, total);
  byId("why-title").textContent = `Why this forecast, for the busy hour ${formatDayAndHour(hour)}`;
  showFields("why-parts", [
    ...Object.values(PARTS).map((name, index) => [
      name,
      (index ? formatSigned : formatTraffic)(units[index] * unit),
    ]),
    ["Forecast", formatTraffic(total * unit)],
  ]);
}

function buildChart(cell, clock) {
  const chart = buildTimeline(cell, "forecast", clock);
  const { capacity, hours } = cell;
  // An alarm's end is known only some hours later, and those hours were normal.
  const inAlarm = ({ timestamp }) =>
    cell.alarms.some(({ start, end }) => start <= timestamp && !(end && end <= timestamp));
  const y = hours.map((hour) => (inAlarm(hour) ? hour.expected : null));
  chart.curves.push({ name: "Expected", style: "alarm dashed", y });
  shadeFaults(chart, cell.alarms, clock);
  // A capacity far above the traffic would flatten the curve.
  const top = Math.max(...hours.map((hour) => Math.max(hour.actual, hour.upper)));
  if (capacity !== null && capacity <= 2 * top)
    chart.limit = { y: capacity, label: `Capacity ${formatTraffic(capacity)}` };
  const [x, lower, upper] = [addHours(cell.busy_hour, 0), cell.peak_lower, cell.peak_upper];
  if (lower !== null && !cell.silent_hours && x <= chart.x.at(-1))
    chart.range = { name: "Peak, with its band", x, y: cell.peak, lower, upper };
  return chart;
}
