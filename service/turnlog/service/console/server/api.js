// The public HTTP API. The key lives in this tab only, and travels in a header.

const PATIENCE_SECONDS = 15;

export const key = {
  get: () => sessionStorage.getItem("turnlog-key"),
  set: (value) => (value ? sessionStorage.setItem("turnlog-key", value) : sessionStorage.removeItem("turnlog-key")),
};

export const conversationPath = (id) => `v1/conversations/${encodeURIComponent(id)}`;
export const interactionPath = (id) => `v1/interactions/${encodeURIComponent(id)}`;

export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

export class ApiError extends Error {
  // There is no `status` if no reply came.
  constructor(message, { status, code } = {}) {
    super(message[0].toUpperCase() + message.slice(1));
    Object.assign(this, { status, code });
  }

  // Whether the same request may succeed later.
  get isPassing() {
    return !this.status || this.status >= 500 || this.status === 408 || this.status === 429;
  }
}

export const isAbort = (error) => error.name === "AbortError";

// The reply as soon as its headers come, however long that takes. `file` is sent as it is, in place of a JSON `body`.
export async function open(method, path, { body, file, query = {}, headers = {}, idempotencyKey, signal }) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
    method,
    signal,
    body: file ?? (body && JSON.stringify(body)),
    headers: {
      ...headers,
      ...(key.get() && { Authorization: `Bearer ${key.get()}` }),
      ...(idempotencyKey && { "Idempotency-Key": idempotencyKey }),
    },
  }).catch((error) => {
    throw error instanceof TypeError ? new ApiError("the server cannot be reached.") : error;
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signed-out"));
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(problem.detail || `the server answered ${response.status}`, {
    ...problem,
    status: response.status,
  });
}

async function readJson(response) {
  const text = await response.text();
  return text && JSON.parse(text);
}

export async function call(method, path, { seconds = PATIENCE_SECONDS, read = readJson, signal, ...options } = {}) {
  const signals = [AbortSignal.timeout(seconds * 1000), signal].filter(Boolean);
  try {
    return await read(await open(method, path, { ...options, signal: AbortSignal.any(signals) }));
  } catch (error) {
    if (signal?.aborted) throw signal.reason;
    if (error instanceof ApiError) throw error;
    throw new ApiError(
      signals[0].aborted ? `the server did not answer within ${seconds} s.` : "the reply was cut short.",
    );
  }
}

export const get = (path, query, signal) => call("GET", path, { query, signal });

// Gives a function that writes. After a failure the same write keeps its idempotency key, so it is never done twice.
export function writer() {
  const keys = new Map();
  return async (method, path, body) => {
    const write = JSON.stringify([method, path, body]);
    if (!keys.has(write)) keys.set(write, randomId());
    const reply = await call(method, path, { body, idempotencyKey: keys.get(write) });
    keys.clear();
    return reply;
  };
}
