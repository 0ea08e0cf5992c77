// Formats numbers, scores and durations. Round a bound with "floor" or "ceil", so that it remains a bound.

// The options of the displayed board.
export const boardOptions = { order: "high", durations: false, badges: [] };

const formatIntl = (value, options) => new Intl.NumberFormat("en", options).format(value);
const padTwoDigits = (value) => String(value).padStart(2, "0");

export const formatNumber = (value, options = { maximumSignificantDigits: 17 }) =>
  formatIntl(value, { notation: value && Math.abs(value) < 1e-6 ? "scientific" : "standard", ...options });
export const formatCompact = (value) =>
  formatIntl(value, { notation: "compact", maximumSignificantDigits: 3 });
export const formatPercent = (value, roundingMode) =>
  `${formatIntl(value, { [value < 0.1 ? "maximumSignificantDigits" : "maximumFractionDigits"]: 3, roundingMode })}%`;

// The upper bound that decided the badge, rounded up, with more decimals if three would exceed its threshold.
export function formatUpperBound({ top_percent_high: high, badge }) {
  const threshold = badge ? parseFloat(badge.slice("Top ".length)) : 100;
  let text = formatPercent(high, "ceil");
  for (let decimals = 4; parseFloat(text) > threshold && decimals <= 20; decimals++) {
    text = `${formatIntl(high, { maximumFractionDigits: decimals, roundingMode: "ceil" })}%`;
  }
  return text;
}

// The estimate rounded to nearest, or the upper bound if that would suggest a different badge.
export function formatTopPercent(standing) {
  const findThreshold = (value) => boardOptions.badges.find((threshold) => value <= threshold);
  const nearest = formatPercent(standing.top_percent);
  const agrees = findThreshold(parseFloat(nearest)) === findThreshold(standing.top_percent_high);
  return agrees ? nearest : formatUpperBound(standing);
}

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
// A tilde marks an estimate: a rank whose bounds differ.
export const formatRank = ({ rank, rank_low: low, rank_high: high }) =>
  `${low === high ? "" : "~"}${formatNumber(rank)}`;

export function formatScore(value, options = { maximumSignificantDigits: 17 }) {
  const text = formatNumber(value, options);
  const [, sign, whole, fraction] = text.replaceAll(",", "").match(/^(-?)(\d+)(\.\d+|)$/) ?? [];
  if (!boardOptions.durations || !whole) return text;
  const minutes = Math.floor(whole / 60);
  const leadingPart = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${padTwoDigits(minutes % 60)}`;
  return `${sign}${leadingPart}:${padTwoDigits(whole % 60)}${fraction}`;
}

// Formats the score that a badge requires, rounded towards the better side so that it does earn the badge.
export function formatRequiredScore(value) {
  const high = boardOptions.order === "high";
  if (value && Math.abs(value) === Number.MIN_VALUE) return `${high ? "over" : "under"} ${formatScore(0)}`;
  // A score that is short in decimal is at the precision of the board's scores, and is shown in full.
  const significant = Number(value.toPrecision(12)) === value ? 12 : 7;
  const digits = {
    maximumSignificantDigits: significant,
    maximumFractionDigits: 2,
    roundingPriority: "morePrecision",
  };
  return `${formatScore(value, { ...digits, roundingMode: high ? "ceil" : "floor" })} or ${high ? "more" : "less"}`;
}

// Formats a duration in its two largest units, such as "2 days 3 hours".
export function formatDuration(ms) {
  const minutes = Math.floor(ms / 60000);
  const parts = [
    [Math.floor(minutes / 1440), "day"],
    [Math.floor(minutes / 60) % 24, "hour"],
    [minutes % 60, "minute"],
  ];
  const first = parts.findIndex(([count]) => count);
  if (first < 0) return "under a minute";
  return parts
    .slice(first, first + 2)
    .filter(([count]) => count)
    .map((part) => formatCount(...part))
    .join(" ");
}
