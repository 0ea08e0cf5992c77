// The summary cards above the top list and the chart.

import { serverTime } from "./api.js";
import { formatDuration, formatNumber, formatPercent, formatScore } from "./format.js";
import { getElement, setTexts } from "./dom.js";

const SKETCHES = { bands: "bands", tdigest: "t-digest", cms: "count-min" };

export function clearSummary() {
  setTexts({ players: "", cutoff: "", width: "", sketches: "", "time-left": "", order: "" });
  getElement("no-top").hidden = true;
}

export function showBoard({ options, info }) {
  setTexts({
    sketches: info.sketches.map((name) => SKETCHES[name]).join(", "),
    order: `${options.order === "low" ? "Low" : "High"} scores win`,
    "time-left": formatTimeLeft(info),
  });
}

export function showCounts({ total, exact, exact_score: exactScore, bounds_width_percent: width }) {
  setTexts({
    players: formatNumber(total),
    cutoff: exactScore === null ? "everyone" : `place ${formatNumber(exact)}, score ${formatScore(exactScore)}`,
    width: width ? `up to ${formatPercent(width, "ceil")} of players` : "exact",
  });
}

function formatTimeLeft({ starts, ends, closed }) {
  if (closed) return "closed";
  if (!ends) return "has no end";
  const [untilStart, untilEnd] = [starts, ends].map((timestamp) => Date.parse(timestamp) - serverTime);
  if (untilStart > 0) return `starts in ${formatDuration(untilStart)}`;
  return untilEnd > 0 ? `ends in ${formatDuration(untilEnd)}` : `ended ${formatDuration(-untilEnd)} ago`;
}
