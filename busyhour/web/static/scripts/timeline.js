// The chart of a cell or a total: its past, then its forecast with the band.

import { formatTraffic, formatRange, formatDateAndHour, day, addHours } from "./format.js";

/** `hours` are as the API gives them, and `forecast` names the field that holds the forecast. */
export function buildTimeline({ hours, origin, level }, forecast, until = origin) {
  const now = hours.findIndex((hour) => hour.timestamp === origin);
  const x = hours.map((hour) => addHours(hour.timestamp, 0));
  while (x.at(-1) < addHours(until, 0)) x.push(addHours(x.at(-1), 1));
  const past = (field) => hours.map((hour, index) => (index <= now ? hour[field] : null));
  const getFuture = (field) => hours.map((hour, index) => (index > now ? hour[field] : null));
  const getJoinedFuture = (field) => getFuture(field).with(now, hours[now].actual);
  const withBand = (index) =>
    `${formatTraffic(hours[index][forecast])} (${formatRange(hours[index].lower, hours[index].upper)})`;
  const days = x.map(day);
  return {
    x,
    ticks: x
      .map((time, index) => [time, days[index]])
      .filter((_, index) => index && days[index] !== days[index - 1]),
    title: formatDateAndHour,
    spans: [{ style: "forecast future", from: x[now], to: x[hours.length - 1], label: "Forecast" }],
    bands: [
      { style: "forecast past", lower: past("lower"), upper: past("upper") },
      {
        name: `${level}% band`,
        style: "forecast",
        lower: getJoinedFuture("lower"),
        upper: getJoinedFuture("upper"),
      },
    ],
    curves: [
      { name: "Actual", style: "actual", y: past("actual") },
      { style: "forecast bold", y: getJoinedFuture(forecast).slice(0, now + 2) },
      { name: "Forecast", style: "forecast bold", y: getFuture(forecast), text: withBand },
      { name: "Forecast a day before", style: "forecast dotted", y: past("day_ahead") },
    ],
  };
}
