// One player's badge, bounds and neighbours.

import { ApiError } from "./api.js";
import {
  formatNumber,
  formatPercent,
  formatRank,
  formatRequiredScore,
  formatScore,
  formatTopPercent,
  formatUpperBound,
} from "./format.js";
import { getElement, renderId, setTexts } from "./dom.js";

const NEIGHBOURS_PER_SIDE = 3;

export function showNoPlayer(reason = "Enter an id, or pick a player from the top.") {
  setTexts({ "no-player": reason });
  getElement("no-player").hidden = false;
  getElement("player-details").hidden = true;
}

// Returns the standing, or null if the board has none for this player.
export async function showPlayer(client, player, neighbours) {
  let standing, around, next, badge;
  try {
    standing = await client.fetchJson("/standing", { player, segments: !client.scope.segment });
    [around, next, badge] = await Promise.all([
      client.fetchJson("/around", { player, n: NEIGHBOURS_PER_SIDE }),
      client.fetchJson("/next-badge", { player }),
      client.request("/badge.svg", { player }).then((response) => response.text()),
    ]);
  } catch (error) {
    if (!(error instanceof ApiError) || error.status === 401 || error.status >= 500) throw error;
    // A public service does not reveal bans to a request without a key.
    const { banned } = await client
      .fetchJson("/ban", { player, period: null, segment: null })
      .catch(() => ({}));
    client.signal.throwIfAborted();
    showNoPlayer(banned ? `“${player}” is banned from this board.` : `No standing: ${error.message}.`);
    return null;
  }
  const formatBounds = (low, high, text) =>
    low !== high ? `${text(low, "floor")} to ${text(high, "ceil")}` : standing.exact ? "exact" : "";
  if (getElement("name").textContent !== standing.player)
    getElement("name").replaceChildren(renderId(standing.player));
  setTexts({
    score: formatScore(standing.score),
    rank: formatRank(standing),
    "rank-bounds": formatBounds(standing.rank_low, standing.rank_high, (value) => formatNumber(value)),
    percent: formatTopPercent(standing),
    "percent-bounds": formatBounds(standing.top_percent_low, standing.top_percent_high, (value, rounding) =>
      rounding === "ceil" ? formatUpperBound(standing) : formatPercent(value, rounding),
    ),
    "next-badge": next?.badge ?? "none in reach",
    "next-score": next ? `at ${formatRequiredScore(next.score)}` : "",
    "in-segments": Object.entries(standing.segments ?? {})
      .map(
        ([dimension, segmentStanding]) =>
          `${dimension} ${segmentStanding.segment}: rank ${formatRank(segmentStanding)} of ${formatNumber(segmentStanding.total)}`,
      )
      .join("\n"),
  });
  // An SVG in an <img> cannot run scripts. It is fetched because an <img> cannot send the read key.
  getElement("badge").src = `data:image/svg+xml,${encodeURIComponent(badge)}`;
  getElement("badge").alt = standing.badge ?? "No badge";
  getElement("sampled").hidden = !around.some((row) => row.sampled);
  getElement("no-player").hidden = true;
  getElement("player-details").hidden = false;
  neighbours.show(around);
  neighbours.highlightPlayer(standing.player);
  return standing;
}
