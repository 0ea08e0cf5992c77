// The <select> elements for the board, the period and the segment.

import { serverTime } from "./api.js";
import { formatNumber } from "./format.js";
import { getElement, showInvisibleCharacters } from "./dom.js";

// `choices` are [value, label] pairs. An unchanged list is left alone, since it may be open.
function setOptions(id, choices, selected) {
  const select = getElement(id);
  const currentOptions = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(currentOptions) !== JSON.stringify(choices)) {
    select.replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
  }
  if (select.value !== selected) select.value = selected;
}

export const setBoardOptions = (boards, selected) =>
  setOptions(
    "board",
    boards.map((name) => [name, showInvisibleCharacters(name)]),
    selected,
  );

const getSeasons = (options) => options.periods.filter((period) => period.start);

// A kind, such as "daily", follows the current period. A name always selects the same period.
export function setPeriodOptions({ options, info, periods, current }, selected) {
  const kinds = Object.entries(current).map(([kind, name]) => [
    kind,
    kind === name ? name : `${kind} (now ${name})`,
  ]);
  const names = [...periods, ...getSeasons(options)].map(({ name }) => name).concat(Object.values(current));
  const closed = new Set(periods.filter((period) => period.closed).map(({ name }) => name));
  const named = names.map((name) => [name, closed.has(name) ? `${name} (closed)` : name]);
  const choices = new Map([...kinds, ...named]);
  selected ??= Object.keys(current).find((kind) => current[kind] === info?.period) ?? "";
  if (!choices.has(selected)) choices.set(selected, selected);
  setOptions("period", [...choices], selected);
}

// Returns the season to show while none is running: the last that has ended, or else the first to start.
export function findDefaultSeason({ options }) {
  const seasons = getSeasons(options).sort((a, b) => Date.parse(a.start) - Date.parse(b.start));
  return (seasons.findLast(({ start }) => Date.parse(start) <= serverTime) ?? seasons[0]).name;
}

export function setDimensionOptions(dimensions, segment) {
  getElement("dimension").parentNode.hidden = !dimensions.length && !segment;
  getElement("value").parentNode.hidden = !segment?.includes(":");
  const selected = segment?.split(":")[0] ?? "";
  setOptions(
    "dimension",
    [...new Set(["", ...dimensions, selected])].map((name) => [name, name || "everyone"]),
    selected,
  );
}

export function setSegmentValueOptions(dimension, counts, segment) {
  const selected = segment.slice(dimension.length + 1);
  const values = [...new Set([selected, ...Object.keys(counts)])].sort(
    new Intl.Collator("en", { numeric: true }).compare,
  );
  const formatLabel = (value) =>
    `${showInvisibleCharacters(value)} (${formatNumber(Object.hasOwn(counts, value) ? counts[value] : 0)})`;
  setOptions(
    "value",
    values.map((value) => [`${dimension}:${value}`, formatLabel(value)]),
    segment,
  );
}
