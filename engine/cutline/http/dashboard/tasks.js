// Runs the page's tasks repeatedly, retrying failures, and shows whether all of them are succeeding.

import { getElement, setTexts } from "./dom.js";

const REFRESH_MS = 2000;
const PENDING = Symbol();

export class TaskRunner {
  #abortController = new AbortController();
  // For each task that is not succeeding: its last error message, or PENDING before its first result.
  #taskStates = new Map();
  signal = this.#abortController.signal;

  constructor(onUnauthorized) {
    this.onUnauthorized = onUnauthorized;
  }

  stop() {
    this.#abortController.abort();
  }

  // A task that never returns, such as one that reads a stream, calls its argument after each success.
  async repeat(task, intervalMs = REFRESH_MS) {
    const reportSuccess = () => this.#recordState(task, null);
    this.#recordState(task, PENDING);
    while (!this.signal.aborted) {
      try {
        await task(reportSuccess);
        reportSuccess();
      } catch (error) {
        if (error.status === 401 && !this.signal.aborted) return this.onUnauthorized();
        const unreachable = error instanceof TypeError || error instanceof DOMException;
        this.#recordState(task, unreachable ? "The server does not answer." : error.message);
      }
      await new Promise((resolve) =>
        setTimeout(resolve, this.#taskStates.has(task) ? REFRESH_MS : intervalMs),
      );
    }
  }

  #recordState(task, state) {
    if (this.signal.aborted) return;
    if (state) this.#taskStates.set(task, state);
    else this.#taskStates.delete(task);
    const problem = this.#taskStates.values().find((each) => each !== PENDING);
    showStatus(problem ? "Retrying" : this.#taskStates.size ? "Loading" : "Live", problem);
  }
}

export function showStatus(status, problem = "") {
  setTexts({ status, problem });
  document.body.className = status.toLowerCase();
  getElement("problem").hidden = !problem;
}
