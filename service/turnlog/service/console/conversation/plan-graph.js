// A plan's steps as boxes, with an arrow from each to those that wait for it.

import { h, svg } from "../ui/dom.js";
import { clipped, joined } from "../ui/text.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [180, 48, 225, 62];

function placesOf(steps) {
  const [rows, places] = [[], new Map()];
  for (const step of steps) {
    rows[step.level] = (rows[step.level] ?? -1) + 1;
    places.set(step.id, { x: step.level * ACROSS + 1, y: rows[step.level] * DOWN + 1 });
  }
  return places;
}

function arrow(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  return svg("path", { d: `M${x1} ${y1}C${x1 + 25} ${y1} ${x2 - 25} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4` });
}

function box(step, { x, y }) {
  const about = joined(
    step.status !== "ok" && step.status,
    step.id,
    step.calls.length > 1 && `${step.calls.length} calls`,
  );
  return svg(
    "g",
    { transform: `translate(${x} ${y})`, "data-tone": step.status },
    svg("title", {}, joined(step.id, step.status, step.thought)),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text", { x: 12, y: 20 }, clipped(String(step.name), 21)),
    svg("text", { x: 12, y: 37, class: "small" }, clipped(about, 24)),
  );
}

export function planGraph(steps) {
  const places = placesOf(steps);
  const arrows = steps.map((step) =>
    step.dependencies.filter((need) => places.has(need)).map((need) => arrow(places.get(need), places.get(step.id))),
  );
  const size = (axis, extent) => Math.max(...[...places.values()].map((place) => place[axis])) + extent + 2;
  const label = `Steps: ${steps.map((step) => `${step.name} (${step.status})`).join(", ")}`;
  const frame = { width: size("x", WIDTH), height: size("y", HEIGHT), role: "img", "aria-label": label };
  return h(
    "div",
    { class: "graph" },
    svg(
      "svg",
      frame,
      arrows,
      steps.map((step) => box(step, places.get(step.id))),
    ),
  );
}
