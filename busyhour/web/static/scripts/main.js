// What the page is showing, and keeping it fresh.

import { navigateTo, getRoute } from "./address.js";
import { NeedsToken, get, token } from "./api.js";
import { showCell, showGroup, showMissing } from "./detail.js";
import { byId, scrollIfHidden, showTabButtons } from "./dom.js";
import {
  formatCount,
  formatGroupName,
  countHoursBetween,
  setMeasures,
  setClock,
} from "./format.js";
import { fetchPage, focusList, resolveList, showList, showTabs } from "./lists.js";
import { showAccuracy, showNotice, showStatus, showTiles, showTotal } from "./overview.js";
import { showRegimes } from "./regimes.js";

const POLL_MS = 2000;
const narrow = matchMedia("(max-width: 1020px)");
const getDefaultSpan = () => (narrow.matches ? 48 : 96);
const getPageSize = () => (narrow.matches ? 6 : 10);

// State that is not stored in the URL.
const state = { offset: 0, span: null, shard: null, total: null };
const drawn = {};
let network = null;
let list = null;
let latestRequestId = 0;
/** The part that is to be scrolled to, once it is drawn. */
let scrollTarget = null;
/** Whether the list is to take the keyboard's focus, once it is drawn. */
let needsListFocus = false;
/** The tab of a URL that names none. Once it is Alarms, it stays so. */
let defaultTab = null;

const actions = {
  /** Show another list. Its first row opens, unless a cell or a group is named. */
  list(requested, { replace = false } = {}) {
    navigateTo({ list: list.tab, ...requested }, { replace });
    scrollTarget = "list";
    needsListFocus = !byId("list").contains(document.activeElement);
    updateState({ offset: 0 });
  },
  /** Open a cell or a group. The list stays, unless it is to be `narrowed`. */
  open(subject, narrowed) {
    navigateTo({
      list: list.tab,
      ...getRoute(),
      series: null,
      group: null,
      ...subject,
      ...narrowed,
    });
    scrollTarget = narrowed ? "list" : "detail";
    updateState({ shard: null, offset: narrowed ? 0 : state.offset });
  },
};

/** Draw a part only if what it shows has changed, to preserve hover and selection state. */
function draw(part, data, show) {
  const text = JSON.stringify([data, network.timezone]);
  if (drawn[part] !== text) show();
  drawn[part] = text;
}

function updateState(changes) {
  Object.assign(state, changes);
  return update(false);
}

async function load(withNetwork) {
  const requestId = ++latestRequestId;
  if (withNetwork || !network) network = await get("network", { past_hours: 0 });
  setClock(network.timezone, network.clock);
  setMeasures(network.totals);
  byId("login").hidden = true;
  showStatus(network);
  if (!network.series) return void (byId("main").hidden = true);
  if (requestId !== latestRequestId) return;

  const route = getRoute();
  if (defaultTab !== "alarms")
    defaultTab = network.open_incidents ? "alarms" : network.with_capacity ? "risk" : "load";
  list = resolveList(route, defaultTab);
  const page = await fetchPage(list, state.offset, getPageSize());
  const rows = [page.header, ...page.rows].filter(Boolean);
  if (state.offset && !page.rows.length) return updateState({ offset: 0 });
  const open = await resolveSelection(route, rows);
  const isOpen = ({ opens }) => opens.series === open.series && opens.group === open.group;
  const span = state.span ?? selectSpan(rows.find(isOpen));
  const detail = await fetchDetail(open, span);
  if (requestId !== latestRequestId) return;

  if (location.hash) navigateTo({ ...route, ...open }, { replace: true });
  const name = open.series ?? formatGroupName(open.group);
  document.title = location.hash ? `${name} · Busyhour` : "Busyhour";
  if (byId("search").value.trim() !== (route.search ?? ""))
    byId("search").value = route.search ?? "";
  byId("main").hidden = false;
  draw("tiles", network, () => showTiles(network, actions));
  draw("tabs", [list.tab, network.groups], () => showTabs(list, network, actions));
  draw("list", [list, page, open], () => showList(list, page, state.offset, open, actions));
  if (needsListFocus) focusList();
  needsListFocus = false;
  draw("spans", span, () =>
    showTabButtons("spans", listSpans(), span, (chosen) => updateState({ span: chosen })),
  );
  draw("detail", [detail, open, network.clock], () => {
    if (!detail) showMissing(open);
    else if (open.series) showCell(detail, network, actions);
    else showGroup(detail, network, actions);
  });
  draw("accuracy", network.accuracy, () => showAccuracy(network));
  await loadOverview(open.series ? detail : null, requestId);
}

/** Return the cell or group in the URL, or else the list's first row, or the busiest cell. */
async function resolveSelection({ series, group }, rows) {
  if (series || group) return series ? { series } : { group };
  return rows[0]?.opens ?? { series: (await get("series", { limit: 1 })).series[0].series_id };
}

/** Return the lengths of history to choose from, as [hours, label]. */
function listSpans() {
  const all = network.history_hours;
  const lengths = [...[48, 96, 168].filter((hours) => hours < all), all];
  return lengths.map((hours) => [hours, formatCount(Math.round(hours / 24), "day")]);
}

/** Return the shortest span that includes the start of the row's alarm. */
function selectSpan(row) {
  const needed = Math.max(
    getDefaultSpan(),
    countHoursBetween(row?.since ?? network.clock, network.clock) + 6,
  );
  return (listSpans().find(([hours]) => hours >= needed) ?? listSpans().at(-1))[0];
}

const fetchDetail = ({ series, group }, span) =>
  get(series ? "forecast" : "totals", { series_id: series, group, past_hours: span });

/** Load the parts below the fold, which take longer for a large network. */
async function loadOverview(cell, requestId) {
  const selectFirstAvailable = (all, ...requested) =>
    requested.find((item) => all.includes(item)) ?? all[0];
  const shard = selectFirstAvailable(network.shards, state.shard, getRoute().shard, cell?.shard);
  const group = selectFirstAvailable(network.totals, state.total);
  const regimes = shard ? await get("regimes", { shard }) : null;
  if (requestId !== latestRequestId) return;
  draw("regimes", [regimes, network.shards, cell?.regime, cell?.shard], () =>
    showRegimes(regimes, network.shards, cell, actions),
  );
  if (scrollTarget) scrollIfHidden(byId(scrollTarget));
  scrollTarget = null;
  const total = await get("totals", { group, past_hours: getDefaultSpan() });
  if (total && requestId === latestRequestId)
    draw("total", [total, network.totals], () => showTotal(total, network));
}

async function update(withNetwork) {
  try {
    await load(withNetwork);
  } catch (error) {
    if (error instanceof NeedsToken) return requestToken();
    showNotice(`The viewer did not answer (${error.message}). The page keeps trying.`);
  }
}

function requestToken() {
  showNotice("");
  byId("main").hidden = true;
  byId("login").hidden = false;
  if (token.get()) byId("login-hint").textContent = "That token was not accepted.";
  byId("token").focus();
}

function scrollToLinkedDetail() {
  const { series, group } = getRoute();
  scrollTarget = series || group ? "detail" : null;
}

async function poll() {
  if (!document.hidden && byId("login").hidden) await update(true);
  setTimeout(poll, POLL_MS);
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value);
  update(true);
};
byId("search").oninput = ({ target }) =>
  actions.list({ search: target.value.trim() }, { replace: "search" in getRoute() });
byId("search").onkeydown = async (event) => {
  if (event.key !== "Enter") return;
  await update(false);
  byId("rows").querySelector(".row")?.click();
};
byId("previous").onclick = () => updateState({ offset: Math.max(0, state.offset - getPageSize()) });
byId("next").onclick = () => updateState({ offset: state.offset + getPageSize() });
byId("shard").onchange = ({ target }) => updateState({ shard: target.value });
byId("measure").onchange = ({ target }) => updateState({ total: target.value });
byId("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = dataset.theme ? dataset.theme === "dark" : prefersDark;
  localStorage.setItem("busyhour-theme", (dataset.theme = isDark ? "light" : "dark"));
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").focus();
});
addEventListener("hashchange", () => {
  scrollToLinkedDetail();
  updateState({ offset: 0 });
});

document.documentElement.dataset.theme = localStorage.getItem("busyhour-theme") ?? "";
scrollToLinkedDetail();
poll();
