// Inside one turn: each plan as a graph, everything on one timeline, and what went in and came out.

import { get } from "./api.js";
import { badge, button, counted, dialog, duration, folded, h, json, show, svg } from "./dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [170, 48, 215, 62];
const clipped = (text) => (text.length > 20 ? `${text.slice(0, 19)}…` : text);
const tokens = (usage = {}) => usage.prompt_tokens > 0 && `${usage.prompt_tokens} + ${usage.completion_tokens ?? 0} tokens`;
const joined = (...parts) => parts.filter(Boolean).join(" · ");

function graph(steps) {
  const [rows, places] = [[], new Map()];
  for (const step of steps) {
    rows[step.level] = (rows[step.level] ?? -1) + 1;
    places.set(step.id, { x: step.level * ACROSS + 1, y: rows[step.level] * DOWN + 1 });
  }
  const edges = steps.flatMap((step) =>
    step.dependencies.filter((need) => places.has(need)).map((need) => {
      const [from, to] = [places.get(need), places.get(step.id)];
      const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
      return svg("path", { d: `M${x1} ${y1}C${x1 + 25} ${y1} ${x2 - 25} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4` });
    }),
  );
  const nodes = steps.map((step) =>
    svg(
      "g",
      { transform: `translate(${places.get(step.id).x} ${places.get(step.id).y})`, "data-tone": step.status },
      svg("title", {}, joined(step.id, step.status, step.thought)),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
      svg("text", { x: 12, y: 20 }, clipped(String(step.name))),
      svg("text", { x: 12, y: 37, class: "small" }, clipped(joined(step.id, step.calls.length > 1 && `${step.calls.length} calls`))),
    ),
  );
  const size = (axis, extent) => Math.max(...[...places.values()].map((place) => place[axis])) + extent + 2;
  const label = `Steps: ${steps.map((step) => step.name).join(", ")}`;
  return h("div", { class: "graph" }, svg("svg", { width: size("x", WIDTH), height: size("y", HEIGHT), role: "img", "aria-label": label }, edges, nodes));
}

function span(label, part, total, tone, details) {
  const share = (seconds) => `${Math.min(100, Math.max(0, ((seconds ?? 0) / total) * 100))}%`;
  const bar = h("i", { "data-tone": tone, style: { left: share(part.start), width: share(part.seconds) } });
  const cost = joined(part.seconds != null && duration(part.seconds), tokens(part.usage));
  return folded([h("span", { class: "label" }, label), h("span", { class: "track" }, bar), h("span", { class: "cost" }, cost)], () => json(details));
}

function planSection(plan, total) {
  const { verdict, steps } = plan;
  const written = steps.map(({ id, name, args, for_each, thought }) => ({ id, name, args, for_each, thought }));
  const calls = steps.flatMap((step) =>
    step.calls.map((call) => {
      const label = `${call.tool}(${Object.values(call.arguments ?? {}).map((value) => JSON.stringify(value)).join(", ").slice(0, 100)})`;
      return span(joined(label, call.reused && "reused"), call, total, call.status, call);
    }),
  );
  const problems = [...plan.errors, ...steps.filter((step) => step.error).map((step) => `${step.id}: ${step.error}`)];
  return h(
    "section",
    {},
    h("h3", {}, `Plan ${plan.number}`),
    steps.length > 0 && graph(steps),
    [...new Set(problems)].map((problem) => h("p", { class: "notice bad" }, problem)),
    h(
      "div",
      { class: "timeline" },
      span("planner", plan, total, "model", { steps: written, note: plan.note, unreadable_reply: plan.unreadable_reply || undefined }),
      calls,
      verdict && span(`solver: ${verdict.accepted ? "accepted" : "plan again"}`, verdict, total, "model", verdict),
    ),
    verdict?.accepted === false && h("p", { class: "notice" }, `Planned again: ${verdict.reason}`),
  );
}

export async function inspect(item) {
  const body = h("div", { class: "body" });
  async function load() {
    const path = `v1/interactions/${item.interaction_id}`;
    const [trace, stored] = await Promise.all([get(`${path}/trace`).catch((error) => (error.status === 404 ? null : Promise.reject(error))), get(path)]);
    const total = trace?.seconds || (Date.now() - new Date(item.time)) / 1000;
    const facts = joined(stored.agent, stored.model, trace?.seconds != null && duration(total), tokens(trace?.usage), trace?.attempts > 1 && counted(trace.attempts, "attempt"));
    const timings = Object.entries(stored.timings).map(([name, seconds]) => `${name} ${duration(seconds)}`);
    show(
      body,
      h("p", { class: "text" }, h("b", {}, stored.input.slice(0, 500))),
      h("p", { class: "muted" }, badge(stored.status), " ", facts, " ", stored.status === "pending" && button("Refresh", load)),
      trace?.plans.map((plan) => planSection(plan, total)),
      trace?.plans.length > 0 && trace.answer && h("div", { class: "timeline" }, span("answer", trace.answer, total, "model", trace.answer)),
      !trace?.plans.length && timings.length > 0 && h("p", { class: "muted" }, joined(...timings)),
      trace?.withheld_steps > 0 && h("p", { class: "notice" }, `${counted(trace.withheld_steps, "step")} withheld.`),
      trace?.other_steps.map((step) => folded(`Step ${step.step_id} (${step.kind})`, () => json(step.data))),
      stored.prompt && folded("The prompt", () => h("pre", { class: "json" }, stored.prompt)),
      folded("The stored interaction", () => json(stored)),
    );
  }
  await load();
  dialog(`Inside ${item.interaction_id}`, body, "wide");
}
