// A form control for each property of a request's JSON schema.
// What is typed is sent as text: the service parses it, so 36/255 works as on the command line.

import { element, select, words } from "./dom.js";

const COLUMNS = ["label", "protected", "prediction", "score", "weight", "person", "source_column"];
const COLUMN_LISTS = ["protected", "ignore", "frozen"];
const CLASS_VALUES = ["positive", "favourable"];
const MOST_CHIPS = 80;

/** The field for `name`, which reads and writes `values[name]`. `columns` are those of the preview. */
export function field(name, property, required, values, columns) {
  const schema = { ...property, ...property.anyOf?.find((option) => option.type !== "null") };
  const set = (value) => (values[name] = value);
  const help = element("small", (schema.description ?? "").split("`").map(codeSpans));
  const title = element("span", words(name), required && element("em", " required"));
  const group = groupOf(name, schema, values[name], set, columns);
  if (group) return element("fieldset.field.wide", { name }, element("legend", title), group, help);
  // A flag with no default has three values, which a checkbox cannot show.
  if (schema.type === "boolean" && typeof schema.default === "boolean") {
    const box = element("input", { type: "checkbox", name, checked: values[name] ?? schema.default });
    box.onchange = () => set(box.checked);
    return element("label.field", element("span.inline", box, title), help);
  }
  const control = Object.assign(single(name, schema, values[name], set, columns), { name, required });
  return element("label.field", title, control, suggest(control, name, values, columns), help);
}

const codeSpans = (text, index) => (index % 2 ? element("code", text) : text);

function single(name, schema, value, set, columns) {
  if (schema.type === "boolean") return select([["", "Default"], ["true", "Yes"], ["false", "No"]], value, set);
  if (schema.enum) {
    const unset = schema.default ? [] : [["", "Default"]];
    return select([...unset, ...schema.enum.map((option) => [option, option])], value ?? schema.default, set);
  }
  if (COLUMNS.includes(name) && schema.type === "string" && columns.length) {
    const names = withChosen(columns, [value]);
    return select([["", "None"], ...names.map((column) => [column, column])], value, set);
  }
  const isMap = schema.type === "object";
  const input = element(isMap ? "textarea" : "input", { value: written(value, schema), autocomplete: "off" });
  const example = { array: "Separate with commas", object: "One NAME=VALUE a line" }[schema.type];
  input.placeholder = example ?? schema.default ?? "";
  input.oninput = () => set(parsed(input.value, schema));
  return input;
}

/** Several controls under one legend, or nothing if the property takes one. */
function groupOf(name, schema, value, set, columns) {
  if (schema.type === "array" && COLUMN_LISTS.includes(name) && columns.length && columns.length <= MOST_CHIPS) {
    const chosen = new Set(value);
    const chips = withChosen(columns, value ?? []).map((column) => {
      const box = element("input", { type: "checkbox", checked: chosen.has(column) });
      box.onchange = () => {
        chosen[box.checked ? "add" : "delete"](column);
        set([...chosen]);
      };
      return element("label.chip", box, column);
    });
    return element("div.chips", chips);
  }
  if (!schema.propertyNames?.enum) return null;
  const entries = { ...value };
  const inputs = schema.propertyNames.enum.map((key) => {
    const input = element("input", { name: `${name}.${key}`, value: entries[key] ?? "", inputMode: "decimal" });
    input.oninput = () => {
      entries[key] = input.value.trim();
      set(Object.fromEntries(Object.entries(entries).filter(([, text]) => text !== "")));
    };
    return element("label", element("small", words(key)), input);
  });
  return element("div.entries", inputs);
}

/** A value that will be sent stays in sight even if this data set lacks its column. */
const withChosen = (columns, chosen) => [...new Set([...columns.map(({ name }) => name), ...chosen.filter(Boolean)])];

function suggest(input, name, values, columns) {
  if (!CLASS_VALUES.includes(name)) return null;
  const options = element("datalist", { id: `${name}-values` });
  input.setAttribute("list", options.id);
  input.onfocus = () => {
    const column = columns.find(({ name }) => name === (values.label || values.prediction));
    options.replaceChildren(...(column?.values ?? []).map((value) => element("option", { value })));
  };
  return options;
}

function parsed(text, schema) {
  text = text.trim();
  if (schema.type === "object") {
    const pairs = text.split("\n").filter((line) => line.trim()).map((line) => line.split(/=(.*)/));
    return Object.fromEntries(pairs.map(([key, rest = ""]) => [key.trim(), parsed(rest, schema.additionalProperties)]));
  }
  // A pair such as LOW:HIGH is parsed by the service. So is 0,5, which it refuses: that may mean a half.
  if (schema.type !== "array" || schema.prefixItems) return text;
  if (/^0,\d+$/.test(text)) return [text];
  return text.split(schema.items.type === "number" ? /[\s,]+/ : /\s*,\s*/).filter(Boolean);
}

function written(value, schema) {
  if (Array.isArray(value)) return value.join(schema.prefixItems ? ":" : ", ");
  if (value?.constructor !== Object) return value ?? "";
  const lines = Object.entries(value).map(([key, entry]) => `${key}=${written(entry, schema.additionalProperties)}`);
  return lines.join("\n");
}
