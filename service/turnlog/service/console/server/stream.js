// A conversation's server-sent events, resumed after any break. EventSource cannot send a key.

import { conversationPath, open } from "./api.js";
import { pause } from "./timing.js";

// The server sends a heartbeat every ten seconds.
const LONGEST_SILENCE = 25_000;

async function* messagesOf(response, onHeard) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    onHeard();
    const messages = (rest + read.value).split("\n\n");
    rest = messages.pop();
    for (const lines of messages.map((message) => message.split("\n"))) {
      const field = (name) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      if (field("data")) yield { event: JSON.parse(field("data")), position: field("id") };
    }
  }
}

const untilVisible = (signal) =>
  new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));

// `onTrouble` gets the reason for a break, and null once it is over.
export async function follow(id, after, signal, onEvent, onTrouble) {
  let position = String(after);
  while (!signal.aborted) {
    if (document.hidden) await untilVisible(signal);
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, attempt.signal]);
    // A browser has six connections to a host for all its tabs, so a hidden tab gives its own back.
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
    let silence;
    const onHeard = () => {
      clearTimeout(silence);
      silence = setTimeout(() => {
        onTrouble("The server has gone silent.");
        attempt.abort();
      }, LONGEST_SILENCE);
    };
    try {
      onHeard();
      const headers = { "Last-Event-ID": position };
      const response = await open("GET", `${conversationPath(id)}/stream`, { headers, signal: either });
      onTrouble(null);
      for await (const message of messagesOf(response, onHeard)) {
        if (message.event.type === "problem") throw new Error(message.event.detail);
        onEvent(message.event);
        if (message.event.type === "delete") return;
        position = message.position ?? position;
      }
      throw new Error("The server ended the stream.");
    } catch (error) {
      if (error.status === 404) return onEvent({ type: "delete" });
      if (either.aborted) continue;
      onTrouble(error instanceof TypeError ? "The connection was lost." : error.message);
      await pause(1000);
    } finally {
      clearTimeout(silence);
      attempt.abort();
    }
  }
}
