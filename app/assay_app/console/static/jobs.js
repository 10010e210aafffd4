// The list of jobs.

import { list, poll } from "./api.js";
import { badge, button, element, fill, heading, select, showError, table, when } from "./dom.js";
import { isUnfinished, KINDS, titleOf } from "./kinds.js";
import { kindCards } from "./new-job.js";

const PAGE = 50;
const filterOf = ({ tags, title }) => [tags.kind, tags.method ? "Training" : title];
const FILTERS = [["", "All kinds"], ...new Map(Object.values(KINDS).map(filterOf))];

// A model travels with its external data as a zip.
const shownName = (file) => file.name.replace(/\.onnx\.zip$/, ".onnx");

export async function jobsPage(signal) {
  const body = element("div");
  const chosen = new Set();
  const uploads = await Promise.all(["models", "datasets"].map((kind) => list(`/v1/${kind}`, 100, signal)));
  const names = new Map(uploads.flatMap(({ items }) => items.map((file) => [file.id, shownName(file)])));
  let [count, kind, shown] = [PAGE, "", null];

  const compare = element("button", { disabled: true, title: "Tick two finished jobs" }, "Compare");
  // Ids sort by age, so the older job comes first.
  compare.onclick = () => (location.hash = `#/compare/${[...chosen].sort().join("/")}`);

  function tick(job) {
    const box = element("input", { type: "checkbox", checked: chosen.has(job.id), ariaLabel: "Compare this job" });
    box.onchange = () => {
      chosen[box.checked ? "add" : "delete"](job.id);
      compare.disabled = chosen.size !== 2;
    };
    return job.state === "succeeded" && box;
  }

  function row(job) {
    const { model_id, dataset_id, property_id } = job.request;
    const files = [model_id, dataset_id, property_id].map((id) => names.get(id)).filter(Boolean);
    const link = element("a", { href: `#/jobs/${job.id}` }, titleOf(job));
    return [tick(job), [link, element("small", files.join(" on "))], badge(job), finding(job), when(job.created_at)];
  }

  async function refresh() {
    const { items, more } = await list(kind ? `/v1/jobs?kind=${kind}` : "/v1/jobs", count, signal);
    // Drawing again for nothing would take the keyboard's focus away.
    const state = JSON.stringify([items, more, kind]);
    if (state === shown) return true;
    shown = state;
    const empty = [element("p.muted", "No jobs yet. Start with one of these."), kindCards()];
    const older = button("Show older jobs", () => refresh((count += PAGE)));
    fill(body, items.length ? table(["", "Job", "Result", "Finding", "Started"], items.map(row), "jobs") : empty);
    if (more) body.append(older);
    return true;
  }

  await refresh();
  poll(() => document.hidden || refresh(), 2000, signal, showError);
  const filter = select(FILTERS, kind, (value) => refresh((kind = value)).catch(showError));
  filter.ariaLabel = "Kind of job";
  return [heading("Jobs", filter, compare, element("a.button.primary", { href: "#/new" }, "New job")), body];
}

function finding(job) {
  if (!isUnfinished(job)) return job.headline ?? job.error?.message;
  return progress(job);
}

export function progress({ progress, state }) {
  const bar = element("progress", { max: 1, ariaLabel: "Progress", ...(progress && { value: progress.fraction }) });
  return [bar, element("small", progress?.message ?? (state === "queued" ? "Waiting for a worker" : "Starting"))];
}
