// Line charts, in SVG. They take their colours from the stylesheet.
//
// A chart has `x`, with `ticks` as [x, label] pairs and a `title` for each x, and any of these.
// A `style` is a list of classes, and an unknown value is null.
//
//   curves   { name, style, y, text }      `text` formats the value at an index, for the tooltip
//   bands    { name, style, lower, upper }
//   spans    { name, style, from, to, label }
//   limit    { y, label }
//   range    { name, x, y, lower, upper }
//
// Each named item appears in the legend.

import { byId, createElement, replaceChildren, createSvgElement, span } from "./dom.js";
import { formatTraffic } from "./format.js";

const MARGIN = { left: 44, right: 10, top: 20, bottom: 24 };
const TICK_WIDTH = 58;
const shown = new Map();
const resizes = new ResizeObserver((changes) => changes.forEach(({ target }) => render(target)));

export function plotChart(name, chart) {
  const box = byId(`${name}-chart`);
  const total = { curves: [], bands: [], spans: [], format: formatTraffic, ...chart };
  shown.set(box, total);
  resizes.observe(box);
  showLegend(`${name}-legend`, total);
  render(box);
}

function showLegend(id, { curves, bands, spans, range }) {
  const keys = new Map();
  for (const { name, style, y } of curves) if (y.some(isKnown)) keys.set(name, style);
  for (const { name, style } of [...bands, ...spans]) keys.set(name, `${style} area`);
  keys.set(range?.name, "forecast dot");
  keys.delete(undefined);
  replaceChildren(
    id,
    [...keys].map(([name, style]) => span(style, name)),
  );
}

const isKnown = (value) => value != null;

function render(box) {
  const chart = shown.get(box);
  const { clientWidth: width, clientHeight: height } = box;
  if (!width) return;
  const { x, curves, bands, spans, limit, range } = chart;
  const values = [...curves.map(({ y }) => y), ...bands.map(({ upper }) => upper)].flat();
  const top = 1.06 * [...values, limit?.y, range?.upper].reduce((a, b) => Math.max(a, b ?? 0), 0);
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [ceiling, floor] = [MARGIN.top, height - MARGIN.bottom];
  const along = (value) => Math.min(Math.max((value - x[0]) / (x.at(-1) - x[0] || 1), 0), 1);
  const frame = {
    left,
    right,
    ceiling,
    floor,
    X: (value) => left + along(value) * (right - left),
    Y: (value) => floor - (value / (top || 1)) * (floor - ceiling),
  };
  const svg = createSvgElement(
    "svg",
    { width, height },
    ...spans.map((item) => drawSpan(item, frame)),
    drawAxes(chart, top, frame),
    ...bands.map((band) => drawBand(x, band, frame)),
    ...curves.map((curve) => drawCurve(x, curve, frame)),
    limit && drawLimit(limit, frame),
    range && drawRange(range, frame),
  );
  box.replaceChildren(svg);
  followPointer(box, svg, chart, frame);
}

const createLine = (x1, y1, x2, y2, style = "") =>
  createSvgElement("line", { x1, y1, x2, y2, class: style });
const text = (x, y, words, anchor = "start") =>
  createSvgElement("text", { x, y, "text-anchor": anchor }, words);

/** About five round numbers from 0 up to `top`. */
function computeTicks(top) {
  if (!top) return [0];
  const power = 10 ** Math.floor(Math.log10(top / 6));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= top / 6);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
}

function drawAxes({ ticks, format }, top, { left, right, ceiling, floor, X, Y }) {
  const every = Math.ceil((ticks.length * TICK_WIDTH) / (right - left));
  return createSvgElement(
    "g",
    { class: "axes" },
    ...computeTicks(top).flatMap((y) => [
      createLine(left, Y(y), right, Y(y)),
      text(left - 7, Y(y) + 4, format(y), "end"),
    ]),
    ...ticks.map(([x]) => createLine(X(x), ceiling, X(x), floor)),
    ...ticks
      .filter((_, index) => index % every === 0)
      .map(([x, label]) => text(X(x), floor + 17, label, "middle")),
  );
}

/** Return the runs of known values, as lists of points, so that nothing is drawn across a gap. */
function splitAtGaps(x, y, { X, Y }) {
  const found = [[]];
  y.forEach((value, index) => {
    if (isKnown(value)) found.at(-1).push(`${X(x[index]).toFixed(1)},${Y(value).toFixed(1)}`);
    else found.push([]);
  });
  return found.filter((points) => points.length);
}

function drawCurve(x, { name = "", style, y }, frame) {
  // A single point has no length, and would be invisible.
  const line = (points) => `M${points.join(" ")}${points.length > 1 ? "" : "m-1,0h2"}`;
  const d = splitAtGaps(x, y, frame).map(line).join("");
  return createSvgElement("path", { d, class: `trace ${style}`, "data-name": name });
}

function drawBand(x, { style, lower, upper }, frame) {
  const below = splitAtGaps(x, lower, frame);
  const outline = (points, index) => `M${[...points, ...below[index].reverse()].join(" ")}z`;
  const d = splitAtGaps(x, upper, frame).map(outline).join("");
  return createSvgElement("path", { d, class: `band ${style}` });
}

function drawSpan({ style, from, to, label }, { ceiling, floor, right, X }) {
  const [x, width] = [X(from), X(to) - X(from)];
  return createSvgElement(
    "g",
    { class: `span ${style}` },
    createSvgElement("rect", { x, width, y: ceiling, height: floor - ceiling }),
    createLine(x, ceiling, x, floor),
    label && text(Math.min(x, right - 46), ceiling - 6, label),
  );
}

const drawLimit = ({ y, label }, { left, right, Y }) =>
  createSvgElement(
    "g",
    { class: "limit risk" },
    createLine(left, Y(y), right, Y(y)),
    text(left + 4, Y(y) - 6, label),
  );

const drawRange = ({ x, y, lower, upper }, { X, Y }) =>
  createSvgElement(
    "g",
    { class: "range forecast" },
    createLine(X(x), Y(lower), X(x), Y(upper)),
    ...[lower, upper].map((edge) => createLine(X(x) - 4, Y(edge), X(x) + 4, Y(edge))),
    createSvgElement("circle", { cx: X(x), cy: Y(y), r: 4 }),
  );

function followPointer(box, svg, { x, curves, title, format }, { ceiling, floor, X }) {
  const [cursor, tip] = [
    createLine(0, ceiling, 0, floor, "cursor"),
    createElement("div", { className: "tip" }),
  ];
  svg.onpointermove = svg.onpointerdown = ({ clientX }) => {
    const distance = (index) => Math.abs(X(x[index]) - clientX + box.getBoundingClientRect().left);
    const index = x.reduce(
      (best, _, other) => (distance(other) < distance(best) ? other : best),
      0,
    );
    const entry = ({ name, style, y, text }) =>
      name &&
      isKnown(y[index]) &&
      span(style, `${name} `, createElement("b", {}, text?.(index) ?? format(y[index])));
    tip.replaceChildren(
      createElement("b", {}, title(x[index])),
      ...curves.map(entry).filter(Boolean),
    );
    cursor.setAttribute("transform", `translate(${X(x[index])})`);
    svg.append(cursor);
    box.append(tip);
    const after = X(x[index]) + 12;
    const fits = after + tip.offsetWidth < box.clientWidth;
    tip.style.left = `${fits ? after : Math.max(0, after - 24 - tip.offsetWidth)}px`;
  };
  svg.onpointercancel = () => [cursor, tip].forEach((node) => node.remove());
  // A touch fires pointerleave on release, before the tooltip can be read.
  svg.onpointerleave = ({ pointerType }) => pointerType === "touch" || svg.onpointercancel();
}

/** A small curve with no axes, and a line at `limit` if there is one. */
export function createSparkline(values, limit = null) {
  const known = values.filter(isKnown);
  const top = Math.max(...known, limit ?? 0) || 1;
  const width = Math.max(known.length - 1, 1);
  const points = known.map((value, x) => `${x},${1 - value / top}`).join(" ");
  const box = { viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none" };
  return createSvgElement(
    "svg",
    { class: "curve", "aria-hidden": true, ...box },
    createSvgElement("polygon", { points: `0,1 ${points} ${width},1` }),
    createSvgElement("polyline", { points }),
    limit !== null && createLine(0, 1 - limit / top, width, 1 - limit / top),
  );
}
