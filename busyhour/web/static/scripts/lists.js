// The list beside the chart: incidents, cells or groups, in the API's order.

import {
  describeRelations,
  formatImpact,
  formatScope,
  getTone,
  summarizeAlarm,
} from "./alarms.js";
import { get } from "./api.js";
import { createSparkline } from "./charts.js";
import {
  button,
  byId,
  createElement,
  replaceChildren,
  hint,
  span,
  showTabButtons,
  tag,
} from "./dom.js";
import {
  formatTraffic,
  formatProbability,
  formatInteger,
  formatCount,
  formatDayAndHour,
  formatGroupName,
  addHours,
  formatPercent,
} from "./format.js";
import { abbreviateName } from "./labels.js";

// A row has a `name`, a `caption`, a `figure` in its `tone`, and the route that it `opens`. It may
// have a `curve` with a `limit`, `more` and a `severity` after its name, a `section`, a time
// `since` which its chart must show, and a list that it `narrows` to.

const buildCellRow = (cell, row) => ({
  name: cell.series_id,
  opens: { series: cell.series_id },
  curve: cell.forecast,
  ...row,
});

const buildSilentRow = (cell) =>
  buildCellRow(cell, {
    caption: `Nothing since ${formatDayAndHour(addHours(cell.origin, 1))}`,
    tone: "silent",
    figure: `${cell.silent_hours} h`,
  });

const buildRiskRow = (cell) =>
  buildCellRow(cell, {
    caption: cell.capacity
      ? `${formatPercent(cell.peak / cell.capacity)} full on ${formatDayAndHour(cell.busy_hour)}`
      : "No capacity",
    limit: cell.capacity,
    tone: cell.at_risk ? "risk" : "",
    figure: formatProbability(cell.exceed_chance),
  });

const buildLoadRow = (cell) =>
  cell.silent_hours
    ? buildSilentRow(cell)
    : buildCellRow(cell, {
        caption: `Busy hour ${formatDayAndHour(cell.busy_hour)}`,
        tone: Math.abs(cell.anomaly) >= 1 ? "alarm" : cell.at_risk ? "risk" : "",
        figure: formatTraffic(cell.busy_load),
      });

const buildAlarmRow = (alarm) => ({
  key: `${alarm.series_id} ${alarm.kind} ${alarm.raised}`,
  name: alarm.series_id,
  opens: { series: alarm.series_id },
  section: alarm.end ? "Ended" : "Open",
  since: alarm.start,
  caption: summarizeAlarm(alarm),
  tone: alarm.end ? "" : getTone(alarm),
  figure: formatImpact(alarm),
});

function buildIncidentRow(incident) {
  const { group, worst } = incident;
  const relations = describeRelations(incident);
  return {
    ...buildAlarmRow(incident),
    key: incident.incident,
    name: formatScope(incident),
    opens: group ? { group } : { series: worst },
    more: group && formatCount(incident.cells, "cell"),
    severity: incident.severity,
    caption: summarizeAlarm(incident) + (relations && `.${relations}`),
    narrows: (group || incident.alarms > 1) && { incident: incident.incident, search: null },
  };
}

const buildGroupRow = (group) => ({
  name: formatGroupName(group.group),
  opens: { group: group.group },
  section: `By ${group.tier}`,
  caption: formatCount(group.cells, "cell"),
  curve: group.mean,
  figure: formatTraffic(Math.max(...group.mean)),
});

const cells = (order, row, ranking, empty) => ({
  route: "series",
  parameters: { order, per_cell: true },
  row,
  ranking,
  empty,
});

const TABS = {
  alarms: [
    "Alarms",
    {
      route: "incidents",
      row: buildIncidentRow,
      ranking: "severity, then traffic lost",
      empty: "No incident is open, or has lately ended.",
    },
  ],
  risk: [
    "Capacity",
    cells(
      "risk",
      buildRiskRow,
      "chance of overload",
      "No cell has a capacity. Give a --capacity-file.",
    ),
  ],
  silence: ["Silent", cells("silence", buildSilentRow, "hours behind", "Every cell is reporting.")],
  load: ["Cells", cells("load", buildLoadRow, "busy-hour load", "No cells.")],
  groups: [
    "Groups",
    { route: "groups", row: buildGroupRow, ranking: "busy-hour load", empty: "No groups." },
  ],
};

// The lists that a search covers, with their headings.
const SEARCHED_TABS = { alarms: "Incidents", groups: "Groups", load: "Cells" };

const buildList = (tab, parameters, overrides) => ({
  ...TABS[tab][1],
  tab,
  parameters: { ...TABS[tab][1].parameters, ...parameters },
  ...overrides,
});

/** Return a list that concatenates its `parts`. The matches of the kind that `tab` lists lead. */
function buildSearchList(tab, search) {
  const first = Object.hasOwn(SEARCHED_TABS, tab) ? tab : "load";
  const parts = [...new Set([first, ...Object.keys(SEARCHED_TABS)])].map((name) =>
    buildList(name, { search, per_cell: false }, { section: SEARCHED_TABS[name] }),
  );
  return { tab, parts, empty: `No name has “${search}”.` };
}

/** Return the definition of the list that a route selects, or that of `defaultTab`. */
export function resolveList({ list, search, incident, within, regime, shard }, defaultTab) {
  const tab = Object.hasOwn(TABS, list) ? list : defaultTab;
  if (search) return buildSearchList(tab, search);
  if (incident) {
    const members = { route: "alarms", row: buildAlarmRow, ranking: "traffic lost", incident };
    return buildList("alarms", { incident }, { ...members, title: "Incidents" });
  }
  if (within)
    return buildList("load", { group: within }, { title: formatGroupName(within), back: "groups" });
  if (regime) return buildList("load", { regime, shard }, { title: "One regime" });
  return buildList(tab);
}

/** Return up to `limit` `rows` of `list` from `offset`, its `total`, and its headings. */
export async function fetchPage(list, offset, limit) {
  const page = { rows: [], total: 0, title: list.title, empty: list.empty };
  for (const part of list.parts ?? [list]) {
    const remaining = limit - page.rows.length;
    const paging = { offset: Math.max(offset - page.total, 0), limit: Math.max(remaining, 1) };
    const body = await get(part.route, { ...part.parameters, ...paging });
    const rows = body[part.route].slice(0, remaining).map(part.row);
    page.rows.push(...rows.map((row) => ({ ...row, section: part.section ?? row.section })));
    page.total += body.total;
    page.title = body.regime_name ?? page.title;
  }
  if (list.incident) {
    const [incident] = (await get("incidents", { incident: list.incident })).incidents;
    page.header = incident && { ...buildIncidentRow(incident), narrows: null };
    page.empty = incident ? "No cell has an alarm of its own." : "This incident has expired.";
  }
  return page;
}

export function showTabs(list, network, actions) {
  const offered = Object.entries(TABS).filter(([name]) => name !== "groups" || network.groups);
  const choices = offered.map(([name, [label]]) => [name, label]);
  showTabButtons("tabs", choices, list.tab, (name) => actions.list({ list: name }));
}

export function showList(list, page, offset, open, actions) {
  const { rows, header, title, total } = page;
  const back = () => actions.list({ list: list.back ?? list.tab });
  const names = rows.map((row) => row.name);
  const createRow = (row, className) => createRowButton(row, className, names, open, actions);
  replaceChildren("rows", [
    title && button("", { className: "back", onclick: back }, title),
    header && createRow(header, "row header"),
    ...rows.flatMap((row, index) => [
      row.section !== rows[index - 1]?.section && createElement("h3", {}, row.section),
      createRow(row, "row"),
    ]),
    !rows.length && hint(page.empty),
  ]);
  const end = offset + rows.length;
  const order = list.ranking ? `, by ${list.ranking}` : "";
  byId("range").textContent = rows.length
    ? `${formatInteger(offset + 1)}–${formatInteger(end)} of ${formatInteger(total)}${order}`
    : "";
  const focused = document.activeElement;
  byId("previous").disabled = offset === 0;
  byId("next").disabled = end >= total;
  if (focused.disabled) focusList();
}

/** Move the keyboard's focus to the first row, or to the list if it is empty. */
export function focusList() {
  byId("rows").tabIndex = -1;
  (byId("rows").querySelector(".row") ?? byId("rows")).focus({ preventScroll: true });
}

function createRowButton(row, className, names, open, actions) {
  const ariaCurrent = row.opens.series === open.series && row.opens.group === open.group;
  const onclick = () => actions.open(row.opens, row.narrows);
  const name = createElement("b", { dir: "auto" }, abbreviateName(row.name, names));
  return button(
    row.key ?? row.name,
    { className, title: row.name, ariaCurrent, onclick },
    span(
      "words",
      span(
        "name",
        name,
        row.more && span("more", row.more),
        row.severity && span(`severity ${row.severity}`, row.severity),
      ),
      span("hint", row.caption),
    ),
    row.curve && createSparkline(row.curve, row.limit),
    tag(row.tone ?? "", row.figure),
  );
}
