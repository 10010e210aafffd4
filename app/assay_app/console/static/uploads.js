// Choosing files to upload, and showing what a data set holds.

import { get, upload } from "./api.js";
import { element, showError, table } from "./dom.js";

/** Buttons that upload files or a folder to `resource`, and hand the stored upload to `onUploaded`. */
export function uploader(resource, onUploaded) {
  const bar = element("progress", { max: 1, hidden: true, ariaLabel: "Upload" });

  function chooser(label, properties) {
    const input = element("input", { type: "file", multiple: true, hidden: true, ...properties });
    const opener = element("button", { type: "button", onclick: () => input.click() }, label);
    input.onchange = async () => {
      const files = [...input.files];
      input.value = "";
      if (!files.length) return;
      showError(null);
      Object.assign(bar, { hidden: false, value: 0 });
      await upload(resource, files, (share) => (bar.value = share)).then(onUploaded).catch(showError);
      bar.hidden = true;
    };
    return [opener, input];
  }

  const folder = resource === "datasets" && chooser("Upload folder", { webkitdirectory: true });
  return element("div.actions", chooser("Upload file"), folder, bar);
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
