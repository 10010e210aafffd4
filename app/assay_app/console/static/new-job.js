// Starting a job: a form that follows the request's schema.

import { call, get, list } from "./api.js";
import { element, fill, heading, select, when, withFieldNames } from "./dom.js";
import { field } from "./fields.js";
import { kindNamed, KINDS } from "./kinds.js";
import { fetchPreview, previewPanel, uploader } from "./uploads.js";

const LAST = ["seed", "timeout"];
const FOR_CLIENTS = ["predicted_locally"];
const CHOICES = 200;
let openapi;

export function kindCards() {
  const card = ([name, { title, summary }]) =>
    element("a.card", { href: `#/new/${name}` }, element("strong", title), element("span.muted", summary));
  return element("div.kinds", Object.entries(KINDS).map(card));
}

/** With `earlier`, the form starts from that job's request. */
export async function newJobPage(signal, name, earlier) {
  if (!name) return [heading("New job"), kindCards()];
  const kind = kindNamed(name);
  openapi ??= await get("/openapi.json", signal);
  const { properties, required } = openapi.components.schemas[kind.schema];
  const values = earlier ? (await get(`/v1/jobs/${earlier}`, signal)).request : {};
  Object.assign(values, kind.tags);

  const inputs = kind.inputs.map(({ field }) => field);
  const placed = [Object.keys(kind.tags), inputs, kind.main, kind.gates, kind.dialect, LAST, FOR_CLIENTS].flat();
  const others = Object.keys(properties).filter((key) => !placed.includes(key));
  const groups = [kind.main, kind.gates, [...others, ...LAST]].map((keys) => [keys, element("div.fields")]);
  const [common, gates, more] = groups.map(([, node]) => node);
  const earlierJob = kind.inputs.find((role) => !role.stored_as);
  const baseline = earlierJob && (await jobPicker(earlierJob, properties[earlierJob.field], values, signal));
  const fieldsOf = (keys, columns) =>
    keys.map((key) => field(key, properties[key], required.includes(key), values, columns));
  const sample = element("div");
  let asked = 0;

  function draw(preview) {
    const columns = preview?.columns ?? [];
    for (const [keys, node] of groups) fill(node, node === more && baseline, fieldsOf(keys, columns));
    fill(sample, preview && previewPanel(preview));
  }

  async function look() {
    const turn = ++asked;
    const dialect = kind.dialect.filter((key) => isGiven(values[key])).map((key) => [key, values[key]]);
    fill(sample, element("p.muted", "Reading…"));
    const preview = values.dataset_id ? await fetchPreview(values.dataset_id, dialect, signal) : null;
    if (turn === asked) draw(preview);
  }

  // The data first: its preview fills the fields below.
  const isData = (role) => role.field === "dataset_id";
  const files = kind.inputs.filter((role) => role.stored_as).sort((one, other) => isData(other) - isData(one));
  const pickers = await Promise.all(
    files.map(async (role) => {
      const onchange = isData(role) ? look : () => {};
      const picker = await filePicker(role, properties[role.field], required.includes(role.field), values, onchange, signal);
      return [picker, isData(role) && sample];
    }),
  );
  draw(null);
  if (values.dataset_id) look();
  const reading = element("div.fields", { onchange: look }, fieldsOf(kind.dialect, []));
  const sections = [
    element("section.card", element("h2", "Files"), pickers, kind.dialect.length > 0 && folded("If a table is misread", reading)),
    element("section.card", element("h2", "Options"), common, folded("More options", more)),
    kind.gates.length > 0 &&
      element("section.card", element("h2", "Gate"), element("p.muted", "Optional. It decides pass or fail."), gates),
  ];
  return [heading(kind.title), element("p.muted.facts", kind.summary), form(sections, values, properties)];
}

const folded = (title, content) => element("details", element("summary", title), content);

const isGiven = (value) => (value ?? "") !== "";

function form(sections, values, properties) {
  const problem = element("p.message.bad", { role: "alert", hidden: true });
  const start = element("button.primary", "Start job");
  let sending = false;
  // Until an upload ends, `values` still holds the file that was chosen before it.
  function update() {
    const uploading = Boolean(node.querySelector("[aria-busy=true]"));
    Object.assign(start, { disabled: sending || uploading, title: uploading ? "Waiting for the upload" : "" });
  }
  async function onsubmit(event) {
    event.preventDefault();
    if (start.disabled) return;
    sending = problem.hidden = true;
    update();
    const body = Object.fromEntries(Object.entries(values).filter(([, value]) => isGiven(value)));
    try {
      location.hash = `#/jobs/${(await call("POST", "/v1/jobs", { body })).id}`;
    } catch (error) {
      Object.assign(problem, { textContent: withFieldNames(error.message, properties), hidden: false });
      sending = false;
      update();
    }
  }
  const node = element("form", { onsubmit }, sections, problem, start);
  node.addEventListener("busy", update);
  return node;
}

async function filePicker({ title, field: name, stored_as }, property, required, values, onchange, signal) {
  const resource = `${stored_as}s`;
  const { items } = await list(`/v1/${resource}`, CHOICES, signal);
  const option = (file) => [file.id, `${file.name} (${when(file.created_at)})`];
  const choose = (id) => onchange((values[name] = id));
  const older = values[name] && !items.some(({ id }) => id === values[name]) ? [[values[name], values[name]]] : [];
  const menu = select([["", required ? "Choose or upload" : "None"], ...items.map(option), ...older], values[name], choose);
  Object.assign(menu, { name, required, ariaLabel: title });
  function uploaded(file) {
    const [value, text] = option(file);
    menu.add(element("option", { value, selected: true }, text), 1);
    menu.setCustomValidity("");
    choose(file.id);
  }
  // Otherwise the job would start on the earlier file, or without an optional one.
  const failed = () => menu.setCustomValidity("The upload failed. Upload again, or choose from this list.");
  for (const type of ["change", "click"]) menu.addEventListener(type, () => menu.setCustomValidity(""));
  const upload = uploader(resource, uploaded, failed);
  const legend = element("legend", element("span", title, required && element("em", " required")));
  return element("fieldset.field", legend, element("div.picker", menu, upload), element("small", property.description));
}

async function jobPicker({ title, field }, property, values, signal) {
  const { items } = await list(`/v1/jobs?kind=${values.kind}&state=succeeded`, CHOICES, signal);
  const options = items.map((job) => [job.id, `${when(job.created_at)}: ${job.headline}`]);
  const menu = select([["", "None"], ...options], values[field], (id) => (values[field] = id));
  return element("label.field", element("span", title), menu, element("small", property.description));
}
