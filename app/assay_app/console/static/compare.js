// Two reports side by side, under what differs between them.

import { get } from "./api.js";
import { badge, element, heading, table, when, words } from "./dom.js";
import { reportFrame } from "./job.js";

const ROWS = 200;

export async function comparePage(signal, ...ids) {
  const reports = await Promise.all(ids.map((id) => get(`/v1/jobs/${id}/report?format=json`, signal)));
  const [first, second] = reports.map((report, index) => [
    element("a", { href: `#/jobs/${report.job_id}` }, ["First", "Second"][index]),
    element("small", when(report.created_at)),
  ]);
  const rows = paired(reports.map((report) => figures(report.result)));
  const results = [
    ["Verdict", ...reports.map(badge), ""],
    ...paired(reports.map(checks)).map(([name, ...pair]) => [name, ...pair.map((check) => check && badge(check)), ""]),
    ...rows.slice(0, ROWS).map(([name, one, other]) => [name, shown(one), shown(other), change(one, other)]),
  ];
  const settings = paired(reports.map(setup)).filter(([, one, other]) => one !== other);
  return [
    heading("Compare"),
    table(["Result", first, second, "Change"], results, "compared"),
    rows.length > ROWS && element("p.muted", `The first ${ROWS} of ${rows.length} figures are shown.`),
    element("p.muted", "Small numbers are 95% intervals. A change within them may be chance."),
    element("h2", "What was set differently"),
    settings.length ? table(["Setting", "First", "Second"], settings, "settings") : element("p.muted", "Nothing."),
    element("div.pair", ids.map(reportFrame)),
  ];
}

/** [name, first value, second value] for each name in either list of entries. */
function paired(lists) {
  const maps = lists.map((entries) => new Map(entries));
  const names = new Set(maps.flatMap((map) => [...map.keys()]));
  return [...names].map((name) => [name, ...maps.map((map) => map.get(name))]);
}

const checks = (report) => report.checks.map((check) => [`Gate: ${check.name}`, check]);

function written(value) {
  if (Array.isArray(value)) return value.map(written).join(", ");
  if (value?.constructor === Object) return Object.entries(value).map(([key, item]) => `${key}: ${written(item)}`).join(", ");
  const levels = typeof value === "number" && Number(value.toFixed(4)) !== value && Number((value * 255).toFixed(9));
  return Number.isInteger(levels) && levels ? `${levels}/255` : String(value);
}

function setup({ inputs, parameters, versions, device }) {
  const given = ([name, value]) => !name.endsWith("_id") && !["null", "[]", "{}"].includes(JSON.stringify(value));
  return [
    ...Object.entries(inputs).map(([role, file]) => [words(role), `${file.name} (${file.sha256.slice(0, 8)})`]),
    ...Object.entries(parameters).filter(given).map(([name, value]) => [words(name), written(value)]),
    ...Object.entries(versions).map(([name, version]) => [`Version of ${name}`, version]),
    ["Device", device],
  ];
}

/** A result's main figures: texts, or { value, low, high } with the digits to show. */
function figures(result) {
  if (result.test) {
    const accuracy = result.comparison ? [["Accuracy", { value: result.comparison[0].accuracy, digits: 3 }]] : [];
    return [...accuracy, ...figures(result.test)];
  }
  const whole = (value) => ({ value, digits: 0 });
  const share = (interval) => interval && { ...interval, digits: 3 };
  if (result.curve) {
    const points = result.curve.flatMap((point) => {
      const at = `at ${result.norm.toUpperCase()} eps ${written(point.eps)}`;
      return [
        [`Certified ${at}`, share(point.certified_accuracy)],
        [`Not broken ${at}`, share(point.unbroken_accuracy)],
      ];
    });
    return [["Examples", whole(result.examples)], ["Accuracy", share(result.accuracy)], ...points];
  }
  if (result.sources) {
    const odd = result.sources.toSorted((one, other) => one.kept - other.kept);
    const statuses = odd.map((source) => [`Source ${source.name}`, words(source.status)]);
    return [["Rows", whole(result.rows)], ["Rows kept", whole(result.kept_rows)], ...statuses];
  }
  const gaps = result.attributes.flatMap(({ columns, gaps, impact_ratio }) =>
    Object.entries({ ...gaps, impact_ratio })
      .filter(([, gap]) => gap)
      .map(([name, gap]) => [`${words(name)}${name in gaps ? " gap" : ""} by ${columns.join(" × ")}`, share(gap)]),
  );
  return [["Rows", whole(result.rows)], ...gaps];
}

const number = (value, digits, signDisplay = "auto") =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay });

function shown(figure) {
  if (typeof figure !== "object") return figure;
  const { value, low, high, digits } = figure;
  const interval = low !== undefined && element("small", `${number(low, digits)} to ${number(high, digits)}`);
  return [number(value, digits), interval];
}

function change(one, other) {
  if (!one || !other) return "";
  if (typeof one === "string") return one === other ? "" : element("strong", "changed");
  return number(other.value - one.value, one.digits, "exceptZero");
}
