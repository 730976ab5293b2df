// A shard's regimes, and the feature weights that tell them apart.

import { createSparkline } from "./charts.js";
import { button, byId, createElement, replaceChildren, hint, showOptions, span } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";

export function showRegimes(body, shards, cell, actions) {
  showOptions("shard", shards, body?.shard);
  const all = body?.regimes ?? [];
  const regimes = all.filter((regime) => regime.cells).sort((a, b) => b.cells - a.cells);
  const empty = all.length - regimes.length;
  byId("empty-regimes").textContent = empty ? `Not shown: ${empty} with no cell at present.` : "";
  const card = ({ regime, name, cells, typical_day: day }) =>
    button(
      regime,
      {
        className: "regime",
        ariaCurrent: cell?.shard === body.shard && cell.regime === regime,
        onclick: () => actions.list({ regime, shard: body.shard }),
      },
      createElement("b", {}, name),
      span("hint", `${formatCount(cells, "cell")} ›`),
      createSparkline([...day, day[0] ?? null]),
      span("axis", ...["0", "6", "12", "18", "24"].map((hour) => span("", hour))),
    );
  replaceChildren("regimes", regimes.length ? regimes.map(card) : [hint("None has formed yet.")]);
  showWeights(body?.feature_weights ?? {});
}

function showWeights(features) {
  // A feature with no weight plays no part in the regimes.
  const weights = Object.entries(features)
    .filter(([, weight]) => weight > 0)
    .sort(([, a], [, b]) => b - a);
  const bar = ([name, weight]) => [
    span("", name),
    createElement("i", { style: `width: ${formatPercent(weight / weights[0][1])}` }),
    span("hint", weight.toFixed(2)),
  ];
  replaceChildren("weights", weights.flatMap(bar));
}
