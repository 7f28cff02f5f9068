// What to call a step. Its id may be a hash, so a name in its data is preferred.

import { joined } from "../ui/text.js";

export function stepLabel({ kind, step_id: id, data }) {
  const subject = [data?.tool, data?.name, data?.agent].find((each) => each && typeof each === "string");
  const part = kind === "result_part" && Number.isInteger(data?.part) && `part ${data.part + 1}`;
  const round = Number.isInteger(data?.round) && `round ${data.round}`;
  const status = typeof data?.status === "string" && data.status;
  return joined(kind, subject || part || round || id, status);
}
