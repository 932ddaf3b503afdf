// Charts are drawn at the width they get, so that their text keeps its size.

const painters = new WeakMap();
const resizes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) if (contentRect.width) painters.get(target)(contentRect.width);
});

function chart(label, height, draw) {
  const node = h("div", { class: "chart", style: { height: `${height}px` } });
  painters.set(node, (width) => fill(node, svg("svg", { width, height, role: "img", "aria-label": label }, draw(width))));
  resizes.observe(node);
  return node;
}

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);
const label = (x, y, text, anchor = "middle", kind) => svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const trace = (pairs) => pairs.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");
const tickPercent = (share) => `${Number((100 * share).toPrecision(6))}%`;
const tickNumber = (value) => (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e5 ? number(value) : String(Number(value.toPrecision(5))));

// Round values that enclose the range.
function ticks(low, high, wanted) {
  if (high - low <= 1e-9 * Math.abs(high)) [low, high] = [Math.min(0, low), high > 0 ? high : low < 0 ? 0 : 1];
  const rough = (high - low) / wanted, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / step + 1e-9), last = Math.ceil(high / step - 1e-9);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

function grid(values, y, left, right, format) {
  return values.map((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value), class: value ? "grid" : "zero" }),
    label(left - 7, y(value) + 4, format(value), "end"),
  ]);
}

// Each series has a rate, or nothing, for each of `names`.
function intervalChart(names, series) {
  const height = 280;
  const highest = Math.max(0.05, ...series.flatMap((each) => each.rates.map((rate) => rate?.ci95[1] ?? 0)));
  const drawn = chart("Pass rate by stage, with 95% intervals", height, (width) => {
    const left = 58, right = width - 8, bottom = height - 42, slot = (right - left) / names.length;
    const values = ticks(0, highest, 5), y = scale(0, values.at(-1), bottom, 12);
    const gap = Math.min(13, slot / (series.length + 2));
    const every = Math.ceil((7 * Math.max(...names.map((name) => name.length)) + 6) / slot);
    const marks = series.map((each, place) => {
      const x = (index) => left + slot * (index + 0.5) + gap * (place - (series.length - 1) / 2);
      const known = each.rates.flatMap((rate, index) => (rate ? [{ rate, index }] : []));
      return svg("g", { class: each.minor ? "series minor" : "series", style: { color: each.colour } },
        svg("polyline", { points: trace(known.map(({ rate, index }) => [x(index), y(rate.pass_rate)])) }),
        known.map(({ rate, index }) => svg("g", {},
          svg("title", {}, `${names[index]}, ${each.name}: ${percent(rate.pass_rate)} (${range(rate.ci95)})`),
          svg("path", { d: `M${x(index)},${y(rate.ci95[0])}V${y(rate.ci95[1])}m-3,0h6M${x(index) - 3},${y(rate.ci95[0])}h6` }),
          svg("circle", { cx: x(index), cy: y(rate.pass_rate), r: each.minor ? 3.5 : 5 }))));
    });
    return [
      grid(values, y, left, right, tickPercent),
      names.map((name, index) => index % every === 0 && label(left + slot * (index + 0.5), bottom + 18, name, "middle", "strong")),
      label((left + right) / 2, height - 4, "after stage"),
      svg("text", { transform: `translate(11,${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, "pass rate"),
      marks.reverse(),
    ];
  });
  return [legend(series), drawn];
}

// A point is [stage, x, mean, lowest, highest]. The pointer and the arrow keys read values off.
function curveCard({ title, unit, share, series, stages, steps }) {
  const height = 180, all = series.flatMap((each) => each.points), format = share ? percent : number;
  const places = unique(all.map((point) => point[1])).sort((a, b) => a - b);
  const readout = h("p", { class: "readout", "aria-live": "polite" });
  let at = places.length - 1, x = null, cursor = null;
  const nearest = (items, distance) => items.reduce((best, item) => (distance(item) < distance(best) ? item : best));
  const read = (index) => {
    at = Math.max(0, Math.min(places.length - 1, index));
    const near = series.map((each) => [each, nearest(each.points, (point) => Math.abs(point[1] - places[at]))]);
    const here = near.filter(([each, point]) => Math.abs(point[1] - places[at]) < each.width);
    fill(readout, `${stages ? `${stages[here[0][1][0]].name}, ` : ""}${unit} ${count(Math.round(places[at]))}:`,
      here.map(([each, point]) => h("b", {}, series.length > 1 && swatch(each.colour), format(point[2]))));
    for (const end of cursor ? ["x1", "x2"] : []) cursor.setAttribute(end, x(places[at]));
  };
  const drawn = chart(`${title} by ${unit}`, height, (width) => {
    const left = 48, right = width - 8, top = 18, bottom = height - 34;
    const values = ticks(Math.min(...all.map((point) => point[3])), Math.max(...all.map((point) => point[4])), 4);
    const y = scale(values[0], values.at(-1), bottom, top);
    x = scale(0.5, steps + 0.5, left, right);
    cursor = svg("line", { class: "cursor", x1: x(places[at]), x2: x(places[at]), y1: top, y2: bottom });
    const bands = (stages ?? []).map((stage, index) => {
      const from = x(stage.first - 0.5), to = x(stage.last + 0.5);
      return [
        index % 2 === 1 && svg("rect", { x: from, y: 0, width: to - from, height: bottom, class: "band" }),
        index > 0 && svg("line", { x1: from, x2: from, y1: 0, y2: bottom, class: "boundary" }),
        to - from > 6.5 * stage.name.length + 6 && label(from + 4, 11, stage.name, "start"),
      ];
    });
    const lines = series.map((each) => svg("g", { class: "series", style: { color: each.colour } },
      unique(each.points.map((point) => point[0])).map((stage) => {
        const part = each.points.filter((point) => point[0] === stage);
        const along = (column) => part.map((point) => [x(point[1]), y(point[column])]);
        return [
          each.width > 1 && svg("polygon", { points: trace([...along(3), ...along(4).reverse()]) }),
          svg("polyline", { points: trace(along(2)) }),
          (each.points.length <= 40 || part.length === 1) && along(2).map(([cx, cy]) => svg("circle", { cx, cy, r: 2.6 })),
        ];
      })));
    const marks = ticks(0, steps, 5).filter((step) => Number.isInteger(step) && step >= 1 && step <= steps);
    return [
      bands, grid(values, y, left, right, share ? tickPercent : tickNumber),
      marks.map((step) => label(Math.min(x(step), width - 4 * count(step).length), bottom + 15, count(step))),
      label((left + right) / 2, height - 3, unit), cursor, lines,
    ];
  });
  drawn.tabIndex = 0;
  drawn.addEventListener("pointermove", (event) => {
    const offset = event.clientX - drawn.getBoundingClientRect().left;
    if (x) read(places.indexOf(nearest(places, (place) => Math.abs(x(place) - offset))));
  });
  drawn.addEventListener("keydown", (event) => {
    const index = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: places.length }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    read(index);
  });
  read(at);
  return card(title, readout, drawn);
}

const meter = (share, paint = colour(0)) =>
  h("span", { class: "meter" }, h("i", { style: { width: `${100 * Math.max(0, Math.min(1, share))}%`, background: paint } }));
