// Starting a job: a form that follows the request's schema.

import { call, get, list } from "./api.js";
import { element, fill, heading, select, when, withFieldNames } from "./dom.js";
import { field } from "./fields.js";
import { KINDS } from "./kinds.js";
import { fetchPreview, previewPanel, uploader } from "./uploads.js";

const INPUTS = { dataset_id: ["Data", "datasets"], model_id: ["Model", "models"], test_id: ["Test data", "datasets"] };
const GATES = ["min_certified", "fail_on_rejected", "max_gap", "min_impact_ratio"];
const DIALECT = ["encoding", "delimiter", "decimal", "header_row", "sheet"];
const LAST = ["seed", "timeout"];
const FOR_CLIENTS = ["predicted_locally"];
const CHOICES = 200;
let openapi;

export function kindCards() {
  const card = ([name, { title, about }]) =>
    element("a.card", { href: `#/new/${name}` }, element("strong", title), element("span.muted", about));
  return element("div.kinds", Object.entries(KINDS).map(card));
}

/** With `earlier`, the form starts from that job's request. */
export async function newJobPage(signal, name, earlier) {
  if (!Object.hasOwn(KINDS, name)) return [heading("New job"), kindCards()];
  const kind = KINDS[name];
  openapi ??= await get("/openapi.json", signal);
  const { properties, required } = openapi.components.schemas[kind.schema];
  const values = earlier ? (await get(`/v1/jobs/${earlier}`, signal)).request : {};
  const tags = Object.keys(properties).filter((key) => "const" in properties[key]);
  for (const key of tags) values[key] = properties[key].const;

  const has = (key) => key in properties;
  const placed = [...tags, ...Object.keys(INPUTS), ...kind.common, ...GATES, ...DIALECT, ...LAST, ...FOR_CLIENTS];
  const others = Object.keys(properties).filter((key) => !placed.includes(key) && key !== "baseline_job_id");
  const groups = [kind.common, GATES.filter(has), [...others, ...LAST]].map((keys) => [keys, element("div.fields")]);
  const [common, gates, more] = groups.map(([, node]) => node);
  const baseline = has("baseline_job_id") && (await baselineField(properties.baseline_job_id, values, signal));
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
    const dialect = DIALECT.filter((key) => isGiven(values[key])).map((key) => [key, values[key]]);
    fill(sample, element("p.muted", "Reading…"));
    const preview = values.dataset_id ? await fetchPreview(values.dataset_id, dialect, signal) : null;
    if (turn === asked) draw(preview);
  }

  const pickers = await Promise.all(
    Object.keys(INPUTS).filter(has).map(async (key) => {
      const onchange = key === "dataset_id" ? look : () => {};
      const picker = await filePicker(key, properties[key], required.includes(key), values, onchange, signal);
      return key === "dataset_id" ? [picker, sample] : picker;
    }),
  );
  draw(null);
  if (values.dataset_id) look();
  const reading = element("div.fields", { onchange: look }, fieldsOf(DIALECT, []));
  const sections = [
    element("section.card", element("h2", "Files"), pickers, folded("If a table is misread", reading)),
    element("section.card", element("h2", "Options"), common, folded("More options", more)),
    element("section.card", element("h2", "Gate"), element("p.muted", "Optional. It decides pass or fail."), gates),
  ];
  return [heading(kind.title), element("p.muted.facts", kind.about), form(sections, values, properties)];
}

const folded = (title, content) => element("details", element("summary", title), content);

const isGiven = (value) => (value ?? "") !== "";

function form(sections, values, properties) {
  const problem = element("p.message.bad", { role: "alert", hidden: true });
  const start = element("button.primary", "Start job");
  async function onsubmit(event) {
    event.preventDefault();
    start.disabled = problem.hidden = true;
    const body = Object.fromEntries(Object.entries(values).filter(([, value]) => isGiven(value)));
    try {
      location.hash = `#/jobs/${(await call("POST", "/v1/jobs", { body })).id}`;
    } catch (error) {
      Object.assign(problem, { textContent: withFieldNames(error.message, properties), hidden: false });
      start.disabled = false;
    }
  }
  return element("form", { onsubmit }, sections, problem, start);
}

async function filePicker(name, property, required, values, onchange, signal) {
  const [title, resource] = INPUTS[name];
  const { items } = await list(`/v1/${resource}`, CHOICES, signal);
  const option = (file) => [file.id, `${file.name} (${when(file.created_at)})`];
  const choose = (id) => onchange((values[name] = id));
  const older = values[name] && !items.some(({ id }) => id === values[name]) ? [[values[name], values[name]]] : [];
  const menu = select([["", required ? "Choose or upload" : "None"], ...items.map(option), ...older], values[name], choose);
  Object.assign(menu, { name, required, ariaLabel: title });
  const upload = uploader(resource, (file) => {
    const [value, text] = option(file);
    menu.add(element("option", { value, selected: true }, text), 1);
    return choose(file.id);
  });
  const legend = element("legend", element("span", title, required && element("em", " required")));
  return element("fieldset.field", legend, element("div.picker", menu, upload), element("small", property.description));
}

async function baselineField(property, values, signal) {
  const { items } = await list("/v1/jobs?kind=fairness&state=succeeded", CHOICES, signal);
  const options = items.map((job) => [job.id, `${when(job.created_at)}: ${job.headline}`]);
  const menu = select([["", "None"], ...options], values.baseline_job_id, (id) => (values.baseline_job_id = id));
  return element("label.field", element("span", "Baseline"), menu, element("small", property.description));
}
