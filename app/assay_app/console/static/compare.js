// Two reports side by side, under what differs between them.

import { get } from "./api.js";
import { badge, element, heading, table, when } from "./dom.js";
import { reportFrame } from "./job.js";

const ROWS = 200;

export async function comparePage(signal, ...ids) {
  const paths = [`comparison?first=${ids[0]}&second=${ids[1]}`, ...ids];
  const [{ results, settings }, ...jobs] = await Promise.all(paths.map((path) => get(`/v1/jobs/${path}`, signal)));
  const titles = jobs.map((job, index) => [
    element("a", { href: `#/jobs/${job.id}` }, ["First", "Second"][index]),
    element("small", when(job.finished_at)),
  ]);
  const rows = results.slice(0, ROWS).map((pair) => [...cells(pair), pair.change]);
  return [
    heading("Compare"),
    table(["Result", ...titles, "Change"], rows, "compared"),
    results.length > ROWS && element("p.muted", `The first ${ROWS} of ${results.length} rows are shown.`),
    element("p.muted", "Small numbers are 95% intervals. A change within them may be chance."),
    element("h2", "What was set differently"),
    settings.length
      ? table(["Setting", "First", "Second"], settings.map(cells), "settings")
      : element("p.muted", "Nothing."),
    element("div.pair", ids.map(reportFrame)),
  ];
}

const shown = (figure) => (figure.verdict ? badge(figure) : [figure.text, figure.detail && element("small", figure.detail)]);

const cells = ({ name, first, second }) => [name, shown(first), shown(second)];
