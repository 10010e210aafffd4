// Signing in, and which page the address shows.

import { call } from "./api.js";
import { comparePage } from "./compare.js";
import { element, fill, showError } from "./dom.js";
import { filesPage } from "./files.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { newJobPage } from "./new-job.js";

const PAGES = [
  [/^#\/files$/, filesPage],
  [/^#\/new(?:\/(\w+))?(?:\/(\w+))?$/, newJobPage],
  [/^#\/jobs\/(\w+)$/, jobPage],
  [/^#\/compare\/(\w+)\/(\w+)$/, comparePage],
  [/^/, jobsPage],
];
// The cookie is hidden from scripts, so this tells whether there is one to try.
const PROJECT = "assay-project";
const main = document.querySelector("main");
let visit = new AbortController();

async function signIn(key) {
  if (!/^[!-~]+$/.test(key)) throw new Error("That is not an API key.");
  const session = await call("POST", "/v1/session", { headers: { Authorization: `Bearer ${key}` } });
  localStorage.setItem(PROJECT, session.project);
}

function signInPage() {
  document.title = "Sign in · Assay";
  const key = element("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(key.value.trim()).then(show, refused);
  };
  return element(
    "form.card.sign-in",
    { onsubmit },
    element("h1", "Sign in"),
    element("p.muted", "Evidence on a classifier's robustness, data sources and fairness."),
    element("label.field", element("span", "API key"), key),
    element("button.primary", "Sign in"),
    element("small", "Or open the link that ", element("code", "assay serve"), " prints."),
  );
}

const refused = (error) => showError(error.status === 401 ? new Error("That key is wrong or revoked.") : error);

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  showError(null);
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) {
    history.replaceState(null, "", "#/jobs");
    await signIn(key).catch(refused);
  }
  const project = localStorage.getItem(PROJECT);
  document.getElementById("project").textContent = project;
  for (const part of document.querySelectorAll("nav, #account")) part.hidden = project === null;
  const section = location.hash === "#/files" ? "#/files" : "#/jobs";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === section ? "page" : null;
  if (project === null) {
    fill(main, signInPage());
    return;
  }
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(location.hash));
  const content = await page(signal, ...location.hash.match(pattern).slice(1)).catch((error) => {
    if (!signal.aborted) showError(error);
  });
  if (signal.aborted) return;
  fill(main, content);
  scrollTo(0, 0);
}

function signedOut() {
  if (localStorage.getItem(PROJECT) === null) return;
  localStorage.removeItem(PROJECT);
  show();
}

document.getElementById("sign-out").onclick = () => call("DELETE", "/v1/session").then(signedOut, showError);
addEventListener("signed-out", signedOut);
addEventListener("hashchange", show);
show();
