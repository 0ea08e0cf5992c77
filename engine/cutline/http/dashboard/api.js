// The API client. Paths are relative, so the page also works under a gateway's path prefix.

const READ_KEY_STORAGE_NAME = "cutline-read-key";
// A paused server keeps its connections open, so only a timeout detects it.
const REQUEST_TIMEOUT_MS = 8000;
// The server sends a heartbeat on every stream every five seconds.
const STREAM_IDLE_TIMEOUT_MS = 12000;

export class ApiError extends Error {
  constructor(status, detail, code) {
    super(detail);
    Object.assign(this, { status, code });
  }
}

export const readKey = {
  get: () => sessionStorage.getItem(READ_KEY_STORAGE_NAME),
  set: (key) => sessionStorage.setItem(READ_KEY_STORAGE_NAME, key),
  clear: () => sessionStorage.removeItem(READ_KEY_STORAGE_NAME),
};

// The server's time at its last response. The browser's clock may be wrong.
export let serverTime = Date.now();

async function fetchResponse(path, query, signal) {
  const parameters = Object.entries(query).filter(([, value]) => value !== null);
  const headers = readKey.get() ? { Authorization: `Bearer ${readKey.get()}` } : {};
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    headers,
    signal,
    cache: "no-store",
  });
  serverTime = Date.parse(response.headers.get("date")) || Date.now();
  if (response.ok) return response;
  const { detail = `The server answered ${response.status}.`, code } = await response
    .json()
    .catch(() => ({}));
  throw new ApiError(response.status, detail, code);
}

export const sendRequest = (path, query, signal) =>
  fetchResponse(path, query, AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]));

// A board, with the `scope` of its period and segment. Its requests end when `signal` is aborted.
export class BoardClient {
  constructor(board, scope, signal) {
    // A browser would treat such a name as path segments, and so would a gateway after decoding it.
    const fitsInPath = !/^\.\.?$|\//.test(board);
    this.path = `v1/boards/${fitsInPath ? encodeURIComponent(board) : "-"}`;
    this.scope = { ...scope, board: fitsInPath ? null : board };
    this.signal = signal;
  }

  request(path, query = {}) {
    return sendRequest(this.path + path, { ...this.scope, ...query }, this.signal);
  }

  async fetchJson(path, query) {
    const result = await (await this.request(path, query)).json();
    this.signal.throwIfAborted();
    return result;
  }

  // Yields server-sent events. EventSource is unsuitable: it cannot send the read key in a header.
  async *streamEvents(path, query) {
    const streamController = new AbortController();
    const abortStream = () => streamController.abort(new Error("The stream of the top has gone silent."));
    let timer = setTimeout(abortStream, STREAM_IDLE_TIMEOUT_MS);
    try {
      const signal = AbortSignal.any([this.signal, streamController.signal]);
      const { body } = await fetchResponse(this.path + path, { ...this.scope, ...query }, signal);
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      let buffer = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        clearTimeout(timer);
        timer = setTimeout(abortStream, STREAM_IDLE_TIMEOUT_MS);
        const blocks = (buffer + chunk.value).split("\n\n");
        buffer = blocks.pop();
        for (const block of blocks) {
          const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
          if (name) yield { name, data: JSON.parse(data) };
        }
      }
    } catch (error) {
      throw streamController.signal.reason ?? error;
    } finally {
      clearTimeout(timer);
      streamController.abort();
    }
  }
}
