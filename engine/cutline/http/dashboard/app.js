// Keeps the page synchronized with the board, period, segment and player in its URL.

import { ApiError, BoardClient, readKey, sendRequest } from "./api.js";
import { drawChart } from "./chart.js";
import { clearSummary, showBoard, showCounts } from "./summary.js";
import { boardOptions } from "./format.js";
import { StandingsTable } from "./listing.js";
import { getElement, setTexts } from "./dom.js";
import {
  findDefaultSeason,
  setBoardOptions,
  setDimensionOptions,
  setPeriodOptions,
  setSegmentValueOptions,
} from "./selectors.js";
import { showNoPlayer, showPlayer } from "./player.js";
import { TaskRunner, showStatus } from "./tasks.js";

const TOP_ROW_COUNT = 18;
const BIN_COUNT = 48;
const SEGMENTS_REFRESH_MS = 15000;

const main = document.querySelector("main");
const leaders = new StandingsTable(getElement("top"), selectPlayer);
const neighbours = new StandingsTable(getElement("neighbours"), selectPlayer);
const getQueryParameter = (name) => new URLSearchParams(location.search).get(name);
const redrawChart = () => drawChart(state.distribution, state.standing);
let state = {};
let taskRunner;

function updateSelection(changes, historyMethod = "pushState") {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history[historyMethod](null, "", `?${query}`);
  loadSelection();
}

function selectPlayer(player) {
  // The neighbours are about to be hidden, which would lose the focus.
  if (getElement("player-details").contains(document.activeElement))
    getElement("player-card").focus({ preventScroll: true });
  updateSelection({ player });
  state.shouldScrollToPlayer = true;
}

// Cancels the running tasks, and starts those that the URL selects.
function loadSelection() {
  taskRunner?.stop();
  const runner = (taskRunner = new TaskRunner(promptForKey));
  const [board, period, segment, player] = ["board", "period", "segment", "player"].map(getQueryParameter);
  clearStaleState({ board, period, segment }, player);
  // A browser limits the connections to a host, so a hidden tab must not keep a stream open.
  if (document.hidden) return;
  const client = new BoardClient(board, { period, segment }, runner.signal);
  let isPolling = false;
  runner.repeat(async () => {
    const boards = await (await sendRequest("v1/boards", {}, runner.signal)).json();
    const boardExists = boards.includes(board);
    getElement("unlock").hidden = true;
    getElement("empty").hidden = boards.length > 0;
    getElement("selectors").hidden = boards.length === 0;
    main.hidden = !boardExists;
    setBoardOptions(boards, board);
    // The URL always names the board, so that a copy of it opens the same one.
    if (!board && boards.length) return updateSelection({ board: boards[0] }, "replaceState");
    if (isPolling && !boardExists) {
      state = {};
      return updateSelection(
        boards.length ? {} : { board: null, period: null, segment: null },
        "replaceState",
      );
    }
    if (!boards.length)
      return setTexts({ "first-steps": await (await sendRequest("first-steps", {}, runner.signal)).json() });
    if (!boardExists) throw new ApiError(404, `There is no board named ${board}.`);

    const details = await client.fetchJson("", { segment: null }).catch(async (error) => {
      // If the period is invalid, the other periods can still be selected.
      if (error.status < 500)
        setPeriodOptions(await client.fetchJson("", { segment: null, period: null }), period);
      throw error;
    });
    if (!details.info) return updateSelection({ period: findDefaultSeason(details) }, "replaceState");
    state.details = details;
    Object.assign(boardOptions, details.options);
    setPeriodOptions(details, period);
    setDimensionOptions(details.options.segments, segment);
    showBoard(details);
    if (segment && !segment.includes(":")) return selectSegmentValue(client, segment, player);
    if (!isPolling) startPolling(client, runner, player, segment);
    isPolling = true;
  });
}

// Completes a URL that names only a dimension, with the player's own value or else the largest segment.
async function selectSegmentValue(client, dimension, player) {
  const counts = Object.entries(await client.fetchJson("/segments", { dimension, segment: null }));
  if (!counts.length) throw new ApiError(404, `No player has a value for ${dimension} in this period.`);
  const standing =
    player &&
    (await client.fetchJson("/standing", { player, segment: null, segments: true }).catch(() => null));
  const [largest] = counts.reduce((largestEntry, each) => (each[1] > largestEntry[1] ? each : largestEntry));
  updateSelection(
    { segment: `${dimension}:${standing?.segments?.[dimension]?.segment ?? largest}` },
    "replaceState",
  );
}

// Clears the data of the previous selection at once, because no response may arrive to replace it.
function clearStaleState(scope, player) {
  if (state.player !== player) getElement("player").value = player?.replace(/[\r\n]/g, "␤") ?? "";
  if (Object.entries(scope).some(([name, value]) => state[name] !== value)) {
    state = scope;
    clearBoardData();
    getElement("board").value = scope.board;
    document.title = scope.board ? `${scope.board} · Cutline` : "Cutline";
  }
  if (state.player !== player) {
    Object.assign(state, { player, standing: null });
    neighbours.highlightPlayer(player);
    showNoPlayer(player ? "Looking…" : undefined);
  }
  leaders.highlightPlayer(player);
  redrawChart();
}

function clearBoardData() {
  Object.assign(state, { distribution: null, standing: null });
  leaders.clear();
  clearSummary();
  redrawChart();
}

// A 4xx status, unlike an outage, means that the displayed data no longer exists.
function clearOnClientError(error) {
  if (error.status < 500) clearBoardData();
  throw error;
}

function startPolling(client, runner, player, segment) {
  runner.repeat(async () => {
    const query = { bins: BIN_COUNT, scale: getElement("scale").value };
    state.distribution = await client.fetchJson("/distribution", query).catch(clearOnClientError);
    showCounts(state.distribution);
    redrawChart();
  });
  runner.repeat(async (reportSuccess) => {
    for await (const { name, data } of client.streamEvents("/events", {
      n: getTopRowCount(state.details, segment),
    })) {
      if (name !== "top") throw new Error(data.detail);
      leaders.show(data);
      leaders.highlightPlayer(player);
      getElement("no-top").hidden = data.length > 0;
      reportSuccess();
    }
    throw new Error("The stream of the top has ended.");
  });
  if (segment) {
    const dimension = segment.split(":")[0];
    const fetchCounts = () => client.fetchJson("/segments", { dimension, segment: null });
    runner.repeat(
      async () => setSegmentValueOptions(dimension, await fetchCounts(), segment),
      SEGMENTS_REFRESH_MS,
    );
  }
  if (!player) return;
  runner.repeat(async () => {
    state.standing = await showPlayer(client, player, neighbours);
    redrawChart();
    if (state.shouldScrollToPlayer) getElement("player-card").scrollIntoView({ block: "nearest" });
    state.shouldScrollToPlayer = false;
  });
}

// Returns how many top players can be listed. An untracked board cannot refill its tier after removals.
function getTopRowCount({ options, info }, segment) {
  const exact = segment ? options.segment_exact : options.exact;
  const tierSize = info.shards.reduce((sum, shard) => sum + shard.tier, 0);
  return Math.min(
    TOP_ROW_COUNT,
    Number(exact) || TOP_ROW_COUNT,
    options.track || tierSize === info.players ? TOP_ROW_COUNT : tierSize || 1,
  );
}

function promptForKey() {
  taskRunner.stop();
  showStatus("Locked");
  getElement("refused").hidden = !readKey.get();
  readKey.clear();
  main.hidden = getElement("selectors").hidden = getElement("empty").hidden = true;
  getElement("unlock").hidden = false;
  getElement("key").focus();
}

function addListener(id, type, action) {
  getElement(id).addEventListener(type, (event) => {
    event.preventDefault();
    action(event.target.value);
  });
}

addListener("lookup", "submit", () => {
  // The input cannot contain a line break, so an id that has one is kept while the input is unchanged.
  const inputValue = getElement("player").value;
  selectPlayer(inputValue === state.player?.replace(/[\r\n]/g, "␤") ? state.player : inputValue);
});
addListener("unlock", "submit", () => {
  readKey.set(getElement("key").value);
  getElement("key").value = "";
  document.querySelector("h1").focus();
  loadSelection();
});
addListener("board", "change", (board) => updateSelection({ board, period: null, segment: null }));
addListener("period", "change", (period) => updateSelection({ period }));
addListener("value", "change", (segment) => updateSelection({ segment }));
addListener("dimension", "change", (dimension) => updateSelection({ segment: dimension }));
addListener("scale", "change", loadSelection);
addEventListener("popstate", loadSelection);
document.addEventListener("visibilitychange", loadSelection);
new ResizeObserver(redrawChart).observe(getElement("chart-frame"));
loadSelection();
