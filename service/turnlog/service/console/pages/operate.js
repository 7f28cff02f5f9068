// The store's status, for operators.

import { get } from "../server/api.js";
import { h, patch, show } from "../ui/dom.js";
import { liveView } from "../ui/lists.js";
import { badge, figure, muted, page, problem, table } from "../ui/parts.js";
import { counted, duration } from "../ui/text.js";

const NOT_ALIVE = "No process of this role says that it is alive.";
const AGENT_STATES = {
  idle: { label: "idle", tone: "plain" },
  busy: { label: "busy", tone: "running" },
  with_staff: { label: "with staff", tone: "plain", advice: "These wait for a person." },
  stopped: { label: "stopped", tone: "failed", advice: "No live process serves it." },
  unknown_name: {
    label: "unknown name",
    tone: "warning",
    advice: "It is mistyped, not started, or runs outside turnlog.",
  },
  unknown: { label: "unknown", tone: "warning", advice: "Who is alive cannot be read." },
};

const section = (title, ...content) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), content);
const state = (label, tone, advice) => [badge(label, tone), " ", h("span", { class: "advice" }, advice)];

function roleState(lag, processes) {
  if (lag.down) return state("down", "failed", lag.problem || NOT_ALIVE);
  if (lag.stalled) return state("stalled", "failed", lag.problem || "Work waits, and nothing moves.");
  if (lag.problem) return state("held up", "warning", lag.problem);
  return processes ? state("ok", "ok") : state("unknown", "warning", NOT_ALIVE);
}

function roles(status) {
  const rows = ["writer", "projector"].map((role) => {
    const [lag, processes] = [status[role], status.processes[role] ?? 0];
    return [role, roleState(lag, processes), processes, lag.waiting, lag.waiting ? duration(lag.oldest_seconds) : "–"];
  });
  const processes = status.processes.agents ?? 0;
  // This process announces itself too, so if none is heard, the announcements are what is missing.
  const lag = { down: !processes && Object.keys(status.processes).length > 0 };
  const oldest = Math.max(0, ...Object.values(status.agents).map((agent) => agent.oldest_seconds));
  rows.push(["agents", roleState(lag, processes), processes, status.open_questions, oldest ? duration(oldest) : "–"]);
  return table(["Role", "State", "Processes", "Waiting", "Oldest"], rows);
}

function agents(status) {
  const waiting = new Map(Object.entries(status.agents));
  const rows = [...new Set([...status.live_agents, ...waiting.keys()])].sort().map((name) => {
    const lag = waiting.get(name);
    const { label, tone, advice } = AGENT_STATES[lag?.state ?? "idle"];
    const oldest = lag?.oldest ? [duration(lag.oldest_seconds), " ", h("span", { class: "muted" }, lag.oldest)] : "–";
    return [name, state(label, tone, advice), lag?.open_questions ?? 0, oldest];
  });
  return rows.length
    ? table(["Agent", "State", "Open", "Oldest"], rows)
    : muted("None is alive, and no question is open.");
}

function rebuild({ rebuild: progress, projector }) {
  // A rebuild reports through OpenSearch, so what stalls the projector may have silenced it too.
  if (!progress && projector.stalled)
    return muted("Whether one is under way is not known while the projector is stalled.");
  if (!progress) return muted("None is under way. Start one with ", h("code", {}, "turnlog rebuild"), ".");
  const { conversations: done, total, seconds } = progress;
  const running = `Running for ${duration(seconds)}: `;
  // The total is unknown at first, and after the last conversation it has yet to catch up and switch the indices.
  if (done >= total)
    return [h("progress"), `${running}${counted(done, "conversation")} replayed so far. It has not finished.`];
  return [
    h("progress", { value: done, max: total }),
    `${running}${done.toLocaleString()} of ${counted(total, "conversation")}.`,
  ];
}

function rejections(latest) {
  const rows = latest.map((each) => [
    new Date(each.time).toLocaleString(),
    each.conversation_id,
    badge(each.code, "failed"),
    each.reason,
  ]);
  return rows.length
    ? table(["When", "Conversation", "Code", "Reason"], rows)
    : muted("Nothing has been refused lately.");
}

function report(status) {
  const { unindexed, mended, examples } = status.indices;
  return [
    h(
      "div",
      { class: "row" },
      figure(status.open_questions, "open questions"),
      figure(status.live_topics, "live conversations"),
      figure(status.parked_conversations, "parked conversations"),
      figure(status.shards, "shards"),
    ),
    section("Roles", roles(status)),
    section("Agents", agents(status)),
    section(
      "Indices",
      muted(`${counted(unindexed, "conversation")} not wholly indexed, ${counted(mended, "document")} mended.`),
      examples.map((example) => problem(example)),
    ),
    section("Rebuild", rebuild(status)),
    section("Rejections", rejections(status.latest_rejections)),
  ];
}

export function operate({ view, signal }) {
  const [content, time] = [h("div", { class: "stack" }), h("span", { class: "muted" })];
  async function refresh() {
    patch(content, report(await get("v1/status", {}, signal)));
    patch(time, `As of ${new Date().toLocaleTimeString()}`);
  }
  show(view, page("Operate", time, liveView(content, 2000, signal, refresh)));
}
