// The service's table of job kinds.

import { get } from "./api.js";

export const KINDS = await get("/console/kinds.json");

export function kindNamed(name) {
  if (!Object.hasOwn(KINDS, name)) throw new Error(`There is no kind of job “${name}”.`);
  return KINDS[name];
}

export const kindOf = (job) => (job.kind === "train" ? job.request.method : job.kind);

export const titleOf = (job) => kindNamed(kindOf(job)).title;

export const isUnfinished = (job) => job.state === "queued" || job.state === "running";
