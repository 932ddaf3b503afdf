// Elements and numbers. A string that is given as a child always becomes a text node.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    // The page's policy forbids style attributes, but not the object model.
    else if (name === "style") for (const [key, part] of Object.entries(value)) node.style.setProperty(key, part);
    else if (value != null) node.setAttribute(name, value);
  }
  return fill(node, children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return node;
}

const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A family may be called "constructor".
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const unique = (items) => [...new Set(items)];
const words = (key) => key.replaceAll("_", " ");
const colour = (index) => `var(--c${index % 8})`;

const count = (n) => n.toLocaleString("en-US");
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;
const range = ([low, high]) => `${(100 * low).toFixed(1)} to ${(100 * high).toFixed(1)}`;
const gainRange = (gain) => gain.ci95.map(points).join(" to ");
const chance = (p) => (p < 0.001 ? "p < 0.001" : `p = ${p.toPrecision(2)}`);
const trend = (gain) => (gain.ci95[0] > 0 ? "good" : gain.ci95[1] < 0 ? "bad" : "");

function number(value) {
  if (value == null) return "none";
  if (Math.abs(value) >= 1e7 || (value && Math.abs(value) < 1e-3)) return Number(value.toPrecision(3)).toExponential();
  return Number.isInteger(value) ? count(value) : String(Number(value.toPrecision(3)));
}

function duration(seconds) {
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const note = (...children) => h("p", { class: "note" }, children);
const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
const card = (title, ...children) => h("div", { class: "card" }, title && h("h3", {}, title), children);
const stacked = (main, small, tone = "") => [h("span", { class: tone }, main), h("small", {}, small)];
const swatch = (paint) => h("i", { class: "swatch", style: { background: paint } });
const legend = (items) => h("div", { class: "legend" }, items.map((i) => h("span", {}, swatch(i.colour), i.name)));
const figures = (numbers) =>
  h("dl", { class: "figures" },
    Object.entries(numbers).map(([name, value]) => h("div", {}, h("dt", {}, words(name)), h("dd", {}, number(value)))));

function table(label, headings, rows, kind = "") {
  const cell = (content) => (content instanceof HTMLTableCellElement ? content : h("td", {}, content));
  return h("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label },
    h("table", { class: kind },
      h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
      h("tbody", {}, rows.map(([first, ...rest]) => h("tr", {}, h("th", { scope: "row" }, first), rest.map(cell))))));
}

// Its content is made when it is first opened.
function folded(title, make) {
  const node = h("details", {}, h("summary", {}, title));
  node.addEventListener("toggle", () => node.append(make()), { once: true });
  return node;
}

// Options are [value, text], and `onChange` gets the value.
function choice(label, options, onChange) {
  const select = h("select", { "aria-label": label, onchange: () => onChange(options[select.selectedIndex][0]) },
    options.map(([, text]) => h("option", {}, text)));
  return h("label", {}, h("span", {}, label), select);
}
