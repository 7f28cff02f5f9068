// Inside one turn: how it ended, each plan as a graph, everything on one timeline, and what went in and came out.

import { get, interactionPath } from "../server/api.js";
import { address } from "../ui/addresses.js";
import { button } from "../ui/controls.js";
import { dialog } from "../ui/dialogs.js";
import { h, show } from "../ui/dom.js";
import { badge, folded, json, muted, notice, problem } from "../ui/parts.js";
import { clipped, counted, duration, joined, words } from "../ui/text.js";
import { planGraph } from "./plan-graph.js";
import { stepLabel } from "./steps.js";

const tokens = (usage = {}) =>
  usage.prompt_tokens > 0 && `${usage.prompt_tokens} + ${usage.completion_tokens ?? 0} tokens`;

function span(label, part, total, tone, details) {
  const share = (seconds) => `${Math.min(100, Math.max(0, ((seconds ?? 0) / total) * 100))}%`;
  const bar = h("i", { "data-tone": tone, style: { left: share(part.start), width: share(part.seconds) } });
  const cost = joined(part.seconds != null && duration(part.seconds), tokens(part.usage));
  const summary = [
    h("span", { class: "label" }, label),
    h("span", { class: "track" }, bar),
    h("span", { class: "cost" }, cost),
  ];
  return folded(summary, () => json(details));
}

function callSpan(call, total) {
  const given = Object.values(call.arguments ?? {}).map((value) => JSON.stringify(value));
  const text = joined(`${call.tool}(${clipped(given.join(", "), 100)})`, call.reused && "reused");
  return span([call.status !== "ok" && [badge(call.status), " "], text], call, total, call.status, call);
}

function planSection(plan, total, lastAgent) {
  const { verdict, steps } = plan;
  const written = steps.map(({ id, name, args, for_each, thought }) => ({ id, name, args, for_each, thought }));
  const errorsOf = (step) => {
    const ofCalls = step.calls.map((call) => call.error).filter(Boolean);
    return (ofCalls.length ? ofCalls : [step.error].filter(Boolean)).map((error) => `${step.name}: ${error}`);
  };
  const errors = new Set([...plan.errors, ...steps.flatMap(errorsOf)]);
  return h(
    "section",
    {},
    h("h3", {}, `Plan ${plan.number}`, plan.agent !== lastAgent && ` of ${plan.agent}`),
    steps.length > 0 && planGraph(steps),
    [...errors].map((error) => problem(error)),
    h(
      "div",
      { class: "timeline" },
      span("planner", plan, total, "model", {
        steps: written,
        note: plan.note,
        unreadable_reply: plan.unreadable_reply || undefined,
      }),
      steps.map((step) => step.calls.map((call) => callSpan(call, total))),
      verdict && span(`solver: ${verdict.accepted ? "accepted" : "plan again"}`, verdict, total, "model", verdict),
    ),
    verdict?.accepted === false && notice(`Planned again: ${verdict.reason}`),
  );
}

function traceSections(trace, total) {
  return [
    trace.handoffs.map(({ agent, to, note }) => muted(`${agent} handed off to ${to}`, note && `: ${note}`)),
    trace.plans.map((plan) => planSection(plan, total, trace.agent)),
    trace.plans.length > 0 &&
      trace.answer &&
      h("div", { class: "timeline" }, span("answer", trace.answer, total, "model", trace.answer)),
    trace.withheld_steps > 0 &&
      notice(`${counted(trace.withheld_steps, "step")} withheld. The turn's tokens include theirs.`),
    trace.other_steps.map((step) => folded(`Step: ${stepLabel(step)}`, () => json(step.data))),
  ];
}

function memoryGiven({ summary, turns, notes }) {
  if (!Array.isArray(turns) || !Array.isArray(notes)) return null;
  const given = [summary && "a summary", turns.length > 0 && counted(turns.length, "earlier turn")].filter(Boolean);
  const toNotes = notes.length > 0 && h("a", { href: address("notes") }, counted(notes.length, "note"));
  if (!given.length && !toNotes) return null;
  return muted("From memory it was given ", given.join(", "), given.length > 0 && toNotes && ", ", toNotes, ".");
}

function report(stored, trace, refresh) {
  const total = trace?.seconds || (Date.now() - new Date(stored.time)) / 1000;
  const facts = joined(
    stored.agent,
    stored.model,
    trace?.seconds != null && duration(total),
    tokens(stored.usage) || tokens(trace?.usage),
    trace?.attempts > 1 && counted(trace.attempts, "attempt"),
  );
  const timings = Object.entries(stored.timings).map(([name, seconds]) => `${name} ${duration(seconds)}`);
  const status = stored.withheld ? badge("withheld", "warning") : badge(stored.status);
  return [
    words("p", { class: "text" }, h("b", {}, clipped(stored.input, 500))),
    muted(status, " ", facts, " ", stored.status === "pending" && button("Refresh", refresh)),
    stored.withheld && notice(stored.withheld),
    stored.status === "failed" &&
      problem(h("code", {}, stored.error_code), " ", stored.error || "No reason was given."),
    stored.details?.memory && memoryGiven(stored.details.memory),
    !trace?.plans.length && timings.length > 0 && muted(joined(...timings)),
    trace && traceSections(trace, total),
    stored.prompt && folded("The prompt", () => h("pre", { class: "json", tabindex: 0 }, stored.prompt)),
    folded("The stored interaction", () => json(stored)),
  ];
}

// The dialog opens at once, so a slow reply can never open it over another page.
export function inspect(item) {
  const body = h("div", { class: "body" }, muted("Loading…"));
  const { signal } = dialog(`Inside ${item.interaction_id}`, body, "wide");
  const path = interactionPath(item.interaction_id);
  async function load() {
    try {
      const tracing = item.status === "recorded" ? null : get(`${path}/trace`, {}, signal);
      const [stored, trace] = await Promise.all([get(path, {}, signal), tracing]);
      show(body, report(stored, trace, load));
    } catch (error) {
      show(body, problem(error.message), h("div", {}, button("Try again", load)));
    }
  }
  load();
}
