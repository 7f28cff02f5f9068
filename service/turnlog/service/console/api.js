// The public HTTP API. The key lives in this tab only, and travels in a header.

export const key = {
  get: () => sessionStorage.getItem("turnlog-key"),
  set: (value) => (value ? sessionStorage.setItem("turnlog-key", value) : sessionStorage.removeItem("turnlog-key")),
};
// Who is signed in. The server decides what they may do; this only hides what it would refuse.
export const caller = { owner: "", isCustomer: false };
export const conversationPath = (id) => `v1/conversations/${encodeURIComponent(id)}`;
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const randomId = () => [...crypto.getRandomValues(new Uint8Array(8))].map((n) => n.toString(16).padStart(2, "0")).join("");

async function request(method, path, { body, query = {}, headers = {}, signal } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  if (key.get()) headers = { ...headers, Authorization: `Bearer ${key.get()}` };
  let response;
  try {
    response = await fetch(`${path}?${search}`, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("turnlog cannot be reached. Is it still running?");
  }
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signed-out"));
  const problem = await response.json().catch(() => ({ detail: `the server answered ${response.status}` }));
  const message = problem.detail[0].toUpperCase() + problem.detail.slice(1);
  throw Object.assign(new Error(message), { status: response.status, code: problem.code });
}

export async function call(method, path, options) {
  const text = await (await request(method, path, options)).text();
  return text && JSON.parse(text);
}

export const get = (path, query, signal) => call("GET", path, { query, signal });

async function* messagesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const messages = (rest + read.value).split("\n\n");
    rest = messages.pop();
    for (const lines of messages.map((message) => message.split("\n"))) {
      const field = (name) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      if (field("data")) yield [JSON.parse(field("data")), field("id")];
    }
  }
}

// Server-sent events, resumed after any break. EventSource cannot send a key.
// `onTrouble` gets the reason for a break, and null once it is over.
export async function follow(id, after, signal, onEvent, onTrouble) {
  let position = String(after);
  while (!signal.aborted) {
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
    // A browser has six connections to a host for all its tabs, so a hidden tab gives its own back.
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, attempt.signal]);
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
    try {
      const response = await request("GET", `${conversationPath(id)}/stream`, { headers: { "Last-Event-ID": position }, signal: either });
      onTrouble(null);
      for await (const [event, reached] of messagesOf(response)) {
        if (event.type === "problem") throw new Error(event.detail);
        onEvent(event);
        position = reached ?? position;
      }
      throw new Error("The server ended the stream.");
    } catch (error) {
      if (error.status === 404) return onEvent({ type: "delete" });
      if (either.aborted) continue;
      attempt.abort();
      onTrouble(error.message);
      await pause(1000);
    }
  }
}

export async function poll(milliseconds, signal, action) {
  while (!signal.aborted) {
    if (!document.hidden) await action();
    await pause(milliseconds);
  }
}
