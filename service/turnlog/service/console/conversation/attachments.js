// Files that go with a question: storing one, and getting it back.

import { call, conversationPath } from "../server/api.js";
import { button } from "../ui/controls.js";
import { dialog } from "../ui/dialogs.js";
import { h, show } from "../ui/dom.js";
import { muted, problem } from "../ui/parts.js";
import { fileSize, joined, words } from "../ui/text.js";

const LARGEST_BYTES = 20 * 1024 * 1024;
const TRANSFER_SECONDS = 120;
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export async function upload(conversationId, file, signal) {
  if (file.size > LARGEST_BYTES) throw new Error(`It has ${fileSize(file.size)}, and the limit is 20 MiB.`);
  // Read first, since fetch fails on what it cannot read just as it does when the server is away.
  const bytes = await file.arrayBuffer().catch(() => null);
  if (!bytes) throw new Error("It is a folder, or cannot be read.");
  const headers = { "Content-Type": file.type || "application/octet-stream" };
  const options = { file: bytes, headers, query: { name: file.name }, seconds: TRANSFER_SECONDS, signal };
  return call("POST", `${conversationPath(conversationId)}/attachments`, options);
}

// By its id and never by its `url`, which a sender may have pointed anywhere: the request carries the key.
function download(conversationId, attachment, signal) {
  const path = `${conversationPath(conversationId)}/attachments/${encodeURIComponent(attachment.attachment_id)}`;
  return call("GET", path, { read: (response) => response.blob(), seconds: TRANSFER_SECONDS, signal });
}

function save(blob, name) {
  // With its own type, an address of this page's origin could open as a page.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// On a canvas, since the content security policy lets no image load from a blob.
async function picture(blob, name) {
  const bitmap = await createImageBitmap(blob).catch(() => null);
  if (!bitmap) return muted("This picture cannot be drawn.");
  const canvas = h("canvas", { width: bitmap.width, height: bitmap.height, role: "img", "aria-label": name });
  canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
  return canvas;
}

async function preview(conversationId, attachment, name) {
  const body = h("div", { class: "body" }, muted("Loading…"));
  const { signal } = dialog(name, body, "wide");
  try {
    const blob = await download(conversationId, attachment, signal);
    show(
      body,
      await picture(blob, name),
      h(
        "div",
        { class: "row end" },
        button("Download", () => save(blob, name)),
      ),
    );
  } catch (error) {
    show(body, problem(error.message));
  }
}

export const fileLabel = (name, detail) => [words("span", {}, name), detail && h("small", {}, detail)];

function attachmentChip(conversationId, attachment) {
  const name = attachment.name || attachment.media_type;
  const label = fileLabel(name, attachment.size > 0 && fileSize(attachment.size));
  const properties = { class: "chip", title: joined(name, attachment.media_type) };
  if (!attachment.attachment_id) return h("span", properties, label);
  if (PICTURES.includes(attachment.media_type))
    return button(label, () => preview(conversationId, attachment, name), properties);
  return button(label, async () => save(await download(conversationId, attachment), name), properties);
}

export function attachmentList({ conversation_id: id, attachments = [] }) {
  const chips = attachments.map((attachment) => attachmentChip(id, attachment));
  return chips.length > 0 && h("div", { class: "chips attached", "data-key": "attachments" }, chips);
}
