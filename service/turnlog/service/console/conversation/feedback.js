// Rating an answer, and saying why.

import { call, interactionPath } from "../server/api.js";
import { caller } from "../server/caller.js";
import { quietButton } from "../ui/controls.js";
import { askText } from "../ui/dialogs.js";
import { badge } from "../ui/parts.js";
import { words } from "../ui/text.js";

export function feedbackBadge({ score }) {
  const label = { 1: "good", "-1": "bad" }[score] ?? score;
  return badge(`rated ${label}`, score < 0 ? "failed" : score > 0 ? "ok" : "plain");
}

export const feedbackComment = ({ feedback }) =>
  feedback?.comment && words("p", { class: "comment text", "data-key": "comment" }, feedback.comment);

// `onChange` gets the interaction as it is afterwards.
export function ratingButtons(item, onChange) {
  if (!caller.owns(item)) return null;
  const { score, comment = "" } = item.feedback ?? {};
  const give = async (body) =>
    onChange(await call("POST", `${interactionPath(item.interaction_id)}/feedback`, { body }));
  const rate = (label, value) =>
    quietButton(label, () => give({ score: value, comment }), { "aria-pressed": String(Math.sign(score) === value) });
  const explain = () =>
    askText({
      title: "Comment",
      hint: "What was good or bad about this answer?",
      action: "Save",
      value: comment,
      limits: { maxlength: 10_000 },
      perform: (text) => give({ score, comment: text }),
    });
  return [rate("Good", 1), rate("Bad", -1), item.feedback && quietButton("Comment", explain)];
}
