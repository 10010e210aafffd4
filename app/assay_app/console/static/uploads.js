// Choosing files to upload, and showing what a data set holds.

import { get, upload } from "./api.js";
import { element, showError, table } from "./dom.js";

/** Buttons that upload files or a folder to `resource`, and hand the stored upload to `onUploaded`.
 * They are `aria-busy` meanwhile, and send a `busy` event when that changes. */
export function uploader(resource, onUploaded, onFailed = () => {}) {
  const bar = element("progress", { max: 1, hidden: true, ariaLabel: "Upload" });

  function setBusy(busy) {
    Object.assign(bar, { hidden: !busy, value: 0 });
    actions.setAttribute("aria-busy", busy);
    // One upload at a time: of two, the one that ends last would be chosen.
    for (const control of actions.querySelectorAll("button, input")) control.disabled = busy;
    actions.dispatchEvent(new Event("busy", { bubbles: true }));
  }

  function chooser(label, properties) {
    const input = element("input", { type: "file", multiple: true, hidden: true, ...properties });
    const opener = element("button", { type: "button", onclick: () => input.click() }, label);
    input.onchange = async () => {
      const files = [...input.files];
      input.value = "";
      if (!files.length) return;
      showError(null);
      setBusy(true);
      try {
        await onUploaded(await upload(resource, files, (share) => (bar.value = share)));
      } catch (error) {
        showError(error);
        onFailed();
      }
      setBusy(false);
    };
    return [opener, input];
  }

  const folder = resource === "datasets" && chooser("Upload folder", { webkitdirectory: true });
  const actions = element("div.actions", chooser("Upload file"), folder, bar);
  return actions;
}

/** The data set's preview, or `{ error }` where it has none. */
export function fetchPreview(id, dialect, signal) {
  const query = new URLSearchParams(dialect);
  return get(`/v1/datasets/${id}/preview?${query}`, signal).catch((error) => ({ error }));
}

export function previewPanel({ error, layout, columns, rows, arrays, parts, part_count, notes }) {
  if (error) return element("p.message.doubt", error.message);
  const kinds = layout === "images" ? ["class", "classes"] : ["source", "sources"];
  const named = `${parts.slice(0, 12).join(", ")}${part_count > 12 ? ", …" : ""}`;
  const shapes = arrays.map((array) => [array.name, array.shape.join(" × "), array.dtype]);
  const names = columns.slice(0, 100).map((column) => column.name);
  return element(
    "div.preview",
    part_count > 0 && element("p.muted", `${part_count} ${kinds[Number(part_count > 1)]}: ${named}`),
    arrays.length > 0 && table(["Array", "Shape", "Type"], shapes),
    names.length > 0 && table(names, rows.slice(0, 5).map((row) => row.slice(0, names.length))),
    notes.map((note) => element("small", note)),
  );
}
