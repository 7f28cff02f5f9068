// The outbox on screen: every question that is not yet confirmed, on every page, with what holds it up.

import { conversationAddress } from "../ui/addresses.js";
import { quietButton } from "../ui/controls.js";
import { h, patch } from "../ui/dom.js";
import { words } from "../ui/text.js";

// `onEdit` takes back a question that was refused.
export function unsentList(outbox, onEdit) {
  const element = h("div", { class: "unsent", role: "status", "aria-label": "Unsent questions" });

  function line(question, trouble) {
    const files = question.body.attachments.map((each) => each.name).join(", ");
    const edit = () => {
      outbox.discard(question);
      onEdit(question, trouble);
    };
    return h(
      "li",
      { "data-key": question.key },
      words("span", { class: "text" }, question.body.text, files && ` (${files})`),
      trouble && !trouble.isPassing && quietButton("Edit", edit),
      trouble && quietButton("Discard", () => outbox.discard(question)),
    );
  }

  function group([id, questions]) {
    const trouble = outbox.troubleIn(id);
    const where = words("a", { href: conversationAddress(id) }, questions[0].title);
    const isRefused = trouble && !trouble.isPassing;
    let heading = ["Sending to ", where, "…"];
    if (isRefused) heading = ["Not sent to ", where, `. ${trouble.message}`];
    else if (trouble) heading = ["Not yet confirmed in ", where, `. ${trouble.message} Still trying.`];
    return h(
      "section",
      { "data-key": id, "data-tone": isRefused ? "failed" : trouble ? "warning" : "plain" },
      h("header", {}, h("p", {}, heading), isRefused && quietButton("Send again", () => outbox.retry(id))),
      h(
        "ul",
        {},
        questions.map((question) => line(question, trouble)),
      ),
    );
  }

  const draw = () => patch(element, [...Map.groupBy(outbox.unsent, (each) => each.conversationId)].map(group));
  outbox.addEventListener("change", draw);
  draw();
  return element;
}
