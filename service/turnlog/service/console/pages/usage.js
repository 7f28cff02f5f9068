// Tokens and cost, summed by one thing over a period.

import { get } from "../server/api.js";
import { address, go } from "../ui/addresses.js";
import { select } from "../ui/controls.js";
import { h, patch, show } from "../ui/dom.js";
import { pagedList } from "../ui/lists.js";
import { empty, figure, notice, page, table } from "../ui/parts.js";
import { capitalised } from "../ui/text.js";

const DIMENSIONS = { day: "By day", agent: "By agent", model: "By model", owner: "By owner" };
const PERIODS = { 1: "Today", 7: "Last 7 days", 30: "Last 30 days", all: "All time" };
const DAY = 86_400_000;

// Prices are in any one currency, and a few turns cost a fraction of a cent.
function money(cost) {
  if (cost == null) return "–";
  const digits =
    cost > 0 && cost < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return cost.toLocaleString(undefined, digits);
}

function totals({ total, unpriced_models: unpriced }) {
  const figures = [
    figure(total.total_tokens, "tokens"),
    figure(total.model_calls, "model calls"),
    figure(money(total.cost), "cost"),
  ];
  const names = unpriced.map((name) => name || "(unnamed)").join(", ");
  return [
    h("div", { class: "row" }, figures),
    names && notice(`No cost includes these models, which have no price: ${names}.`),
  ];
}

function rowsTable(rows, by) {
  if (!rows.length) return empty("No usage in this period", "It is counted when a turn calls a model.");
  const most = Math.max(1, ...rows.map((row) => row.total_tokens));
  const cells = (row) => [
    row[by] || "(none)",
    h(
      "span",
      { class: "track" },
      h("i", { "data-tone": "running", style: { width: `${(row.total_tokens / most) * 100}%` } }),
    ),
    ...[row.prompt_tokens, row.completion_tokens, row.model_calls].map((count) => count.toLocaleString()),
    money(row.cost),
  ];
  const headings = [by === "day" ? "Day (UTC)" : capitalised(by), "Tokens", "Prompt", "Completion", "Calls", "Cost"];
  return table(headings, rows.map(cells), { class: "usage" });
}

export async function usage({ view, signal }, parameters) {
  const chosen = (name, choices, usual) =>
    Object.hasOwn(choices, parameters.get(name)) ? parameters.get(name) : usual;
  const [by, days] = [chosen("by", DIMENSIONS, "day"), chosen("days", PERIODS, "30")];
  const since = days === "all" ? null : new Date(Date.now() - (days - 1) * DAY).toISOString().slice(0, 10);
  const summary = h("div", { class: "stack" });
  const list = pagedList({
    async fetchPage(token) {
      const report = await get("v1/usage", { by, since, next_token: token, max_results: 200 }, signal);
      patch(summary, totals(report));
      return { items: report.usage, token: report.next_token };
    },
    idOf: (row) => row[by],
    draw: (rows) => rowsTable(rows, by),
  });
  const controls = [
    select("Sum", DIMENSIONS, by, (value) => go(address("usage", { by: value, days }))),
    select("Period", PERIODS, days, (value) => go(address("usage", { by, days: value }))),
  ];
  show(view, page("Usage", null, h("div", { class: "row" }, controls), summary, list.element));
  await list.load();
}
