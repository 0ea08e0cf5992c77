// Draws the distribution as bars, with markers for the cutoff, the badge thresholds and the selected player.
// The server computes the bar layout, as it does for the plots.

import { formatCompact, formatCount, formatRequiredScore } from "./format.js";
import { createSvgElement, getElement, setRows, setTexts } from "./dom.js";

const MARGIN = { left: 42, right: 18, bottom: 22 };
const LANE_PX = 14;
const STACKED_LANES = 4;
const MAX_LANES = 7;
const CHARACTER_WIDTH_PX = 7.4;

export function drawChart(distribution, standing) {
  const chart = getElement("chart");
  const { bars = [], ticks, steep } = distribution?.chart ?? {};
  const badges = distribution?.badges.filter(({ score }) => score !== null) ?? [];
  const sortedBars = bars.toSorted((a, b) => a.low - b.low);
  chart.replaceChildren();
  setRows(
    "thresholds",
    badges.map(({ badge, score }) => [badge, formatRequiredScore(score)]),
  );
  setRows(
    "counts",
    sortedBars.map((bar) => [bar.label, formatPlayerCount(bar)]),
  );
  getElement("chart-tables").hidden = !bars.length;
  if (!bars.length) return setTexts({ "chart-note": distribution ? "No scores yet." : "" });

  const { width, height } = chart.getBoundingClientRect();
  const toX = (share) => MARGIN.left + share * (width - MARGIN.left - MARGIN.right);
  const markers = [
    ...badges.map(({ badge, score }) => ({ kind: "badge", label: badge, score })),
    { kind: "cutoff", label: "Cut", score: distribution.exact_score },
    { kind: "player", label: "Player", score: standing?.score },
  ].filter((marker) => marker.score != null);
  const placedMarkers = layOutMarkers(
    markers.map((marker) => ({ ...marker, at: toX(getScorePosition(marker.score, distribution)) })),
    width,
  );
  const top = LANE_PX * (Math.max(0, ...placedMarkers.map((placed) => placed.lane)) + 1) + 6;
  const baseline = height - MARGIN.bottom;
  const axis = buildCountAxis(Math.max(1, ...bars.map((bar) => bar.count)), steep);
  const toY = (count) => baseline - axis.getFraction(count) * (baseline - top);

  for (const count of axis.ticks) {
    chart.append(
      createSvgElement("line", { class: "grid", x1: toX(0), x2: toX(1), y1: toY(count), y2: toY(count) }),
      createSvgElement("text", { class: "count", x: toX(0) - 6, y: toY(count) + 4 }, formatCompact(count)),
    );
  }
  for (const bar of bars) {
    const [barWidth, barHeight] = [
      toX(bar.right) - toX(bar.left),
      bar.count < 0.5 ? 0 : Math.max(1, baseline - toY(bar.count)),
    ];
    const box = {
      x: toX(bar.left) + 0.05 * barWidth,
      width: 0.9 * barWidth,
      y: baseline - barHeight,
      height: barHeight,
    };
    chart.append(
      createSvgElement(
        "rect",
        { class: `bar ${bar.kind}`, ...box },
        createSvgElement("title", {}, `${bar.label}: ${formatPlayerCount(bar)}`),
      ),
    );
  }
  for (const { at, label } of selectTickLabels(ticks, toX, width)) {
    chart.append(createSvgElement("text", { class: "score", x: at, y: height - 5 }, label));
  }
  const getLaneTop = (lane) => top - 6 - LANE_PX * (lane + 1);
  for (const { kind, label, at, start, lane } of placedMarkers) {
    // The line is interrupted where it would cross another marker's label.
    const crossed = placedMarkers.filter(
      (other) => other.lane < lane && other.start - 2 < at && at < other.end + 2,
    );
    const gaps = crossed
      .map((other) => other.lane)
      .sort((a, b) => b - a)
      .flatMap((n) => [getLaneTop(n), getLaneTop(n - 1)]);
    const ends = [getLaneTop(lane), ...gaps, baseline];
    for (let index = 0; index < ends.length; index += 2) {
      chart.append(
        createSvgElement("line", {
          class: `mark ${kind}`,
          x1: at,
          x2: at,
          y1: ends[index],
          y2: ends[index + 1],
        }),
      );
    }
    chart.append(
      createSvgElement("text", { class: `mark ${kind}`, x: start, y: getLaneTop(lane) + 11 }, label),
    );
  }
  const notes = [
    `Players (${steep ? "log" : "linear"}) by score (${distribution.scale}).`,
    bars.some(({ kind }) => kind === "end") && "A grey bar holds the scores that lie off the axis.",
    bars.some(({ kind }) => kind === "tie") && "A thin bar is one score that many share.",
    distribution.exact_score !== null && "Beat the cut for an exact rank.",
  ];
  setTexts({ "chart-note": notes.filter(Boolean).join(" ") });
}

function formatPlayerCount({ count, count_low: low, count_high: high }) {
  return low === high ? formatCount(low, "player") : `about ${formatCount(Math.round(count), "player")}`;
}

// Returns a position from 0 to 1. An integer score is centred in the interval up to the next integer.
function getScorePosition(score, { chart, whole }) {
  const bars = chart.bars.filter(({ kind }) => kind !== "tie");
  const { kind, left, right, low, high } = bars.find((bar) => score < bar.high) ?? bars.at(-1);
  const share = kind === "end" ? 0.5 : (score + whole / 2 - low) / (high - low);
  return left + (right - left) * Math.min(1, Math.max(0, share));
}

// Puts each label to the right of its line if it fits, in a lane above the labels that it would overlap. When
// labels overlap they take any free lane, and then badge labels are omitted. The table under the chart
// lists every badge.
function layOutMarkers(markers, width) {
  const placedMarkers = [];
  for (const marker of markers.sort((a, b) => b.at - a.at)) {
    const length = marker.label.length * CHARACTER_WIDTH_PX;
    const start = marker.at + 4 + length <= width ? marker.at + 4 : marker.at - 4 - length;
    const [from, to] = [Math.min(start, marker.at), Math.max(start + length, marker.at)];
    const overlapping = placedMarkers.filter((placed) => placed.from < to + 2 && from < placed.to + 2);
    let lane = Math.max(-1, ...overlapping.map((placed) => placed.lane)) + 1;
    if (lane >= STACKED_LANES) for (lane = 0; overlapping.some((placed) => placed.lane === lane);) lane++;
    if (lane < MAX_LANES || marker.kind !== "badge")
      placedMarkers.push({ ...marker, start, end: start + length, from, to, lane });
  }
  return placedMarkers;
}

function buildCountAxis(maxCount, steep) {
  if (steep) {
    const ticks = Array.from({ length: Math.floor(Math.log10(maxCount)) }, (_, power) => 10 ** (power + 1));
    return { ticks: [0, ...ticks], getFraction: (count) => Math.log1p(count) / Math.log1p(maxCount) };
  }
  const power = 10 ** Math.max(0, Math.floor(Math.log10(maxCount / 5)));
  const unit = [1, 2, 5, 10].map((factor) => factor * power).find((size) => maxCount / size <= 5);
  const ticks = Array.from({ length: Math.ceil(maxCount / unit) + 1 }, (_, index) => index * unit);
  return { ticks, getFraction: (count) => count / ticks.at(-1) };
}

// Returns the score labels that fit: the two at the ends, and evenly spaced ones between them.
function selectTickLabels(ticks, toX, width) {
  const labels = ticks.map(({ at, label }) => {
    const half = (label.length * CHARACTER_WIDTH_PX) / 2;
    return { label, half, at: Math.min(Math.max(toX(at), half), width - half) };
  });
  const areSeparated = (a, b) => a.at + a.half + 4 <= b.at - b.half;
  for (let stride = 1; ; stride++) {
    const kept = labels.filter((label, index) => index % stride === 0 && areSeparated(label, labels.at(-1)));
    if (kept.every((label, index) => !index || areSeparated(kept[index - 1], label)))
      return [...kept, labels.at(-1)];
  }
}
