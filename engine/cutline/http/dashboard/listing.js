// A table of standings that keeps each player's row, so that clicks and focus survive an update.

import { formatRank, formatScore } from "./format.js";
import { createHtmlElement, renderId } from "./dom.js";

const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

export class StandingsTable {
  #rows = new Map();

  constructor(body, onSelect) {
    this.body = body;
    this.onSelect = onSelect;
  }

  clear() {
    this.#rows.clear();
    this.body.replaceChildren();
  }

  show(standings) {
    const previousRows = this.#rows;
    const focused = this.body.contains(document.activeElement) ? document.activeElement : null;
    const focusedIndex = focused?.closest("tr").sectionRowIndex;
    this.#rows = new Map(
      standings.map(({ player }) => [player, previousRows.get(player) ?? this.#createRow(player)]),
    );
    for (const [player, row] of previousRows) if (!this.#rows.has(player)) row.remove();
    standings.forEach((standing, index) => {
      const row = this.#rows.get(standing.player);
      const [rankCell, , scoreCell] = row.cells;
      const text = formatScore(standing.score);
      if (previousRows.has(standing.player) && scoreCell.textContent !== text) flashRow(row);
      rankCell.textContent = formatRank(standing);
      scoreCell.textContent = text;
      if (this.body.rows[index] !== row) this.body.insertBefore(row, this.body.rows[index] ?? null);
    });
    // Moving a row loses its focus. If the row has left the list, the row now at its index gets the focus.
    if (!focused || focused === document.activeElement) return;
    const focusTarget = focused.isConnected
      ? focused
      : (this.body.rows[focusedIndex] ?? this.body.lastChild)?.querySelector("button");
    focusTarget?.focus({ preventScroll: true });
  }

  highlightPlayer(player) {
    for (const [name, row] of this.#rows) row.classList.toggle("selected", name === player);
  }

  #createRow(player) {
    const button = createHtmlElement("button", { type: "button", title: player }, renderId(player));
    button.addEventListener("click", () => this.onSelect(player));
    return createHtmlElement(
      "tr",
      {},
      createHtmlElement("td", { class: "rank" }),
      createHtmlElement("td", {}, button),
      createHtmlElement("td", { class: "number" }),
    );
  }
}

function flashRow(row) {
  if (!reducedMotion.matches) row.animate([{ backgroundColor: "var(--flash)", offset: 0 }], 900);
}
