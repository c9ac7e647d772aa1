// Charts over time. The drawing stretches to its box, and the labels are plain text beside it, so they stay sharp.

import { fill, h } from "./dom.js";
import * as format from "./format.js";

const HEIGHT = 100;

/** `series` is `[{name, tone, of: point => number | null}]`, and each point has its time as `at`. */
export function barChart(points, series, shown) {
  const top = roundUp(Math.max(2, ...points.map((point) => series.reduce((sum, { of }) => sum + of(point), 0))));
  const bars = points.map((point, x) => {
    let y = HEIGHT;
    return series.map(({ tone, of }) => {
      const height = (HEIGHT * of(point)) / top;
      return height ? h(`rect.${tone}`, { x: x + 0.12, y: (y -= height), width: 0.76, height }) : null;
    });
  });
  return frame(points, series, shown, [top, top / 2, 0], bars);
}

/** Its scale is logarithmic, since one run that waited for a person would flatten all the rest. */
export function lineChart(points, series, shown) {
  const powers = points
    .flatMap((point) => series.map(({ of }) => of(point)))
    .filter((value) => value > 0)
    .map(Math.log10);
  const low = Math.floor(Math.min(0, ...powers));
  const span = 2 * Math.ceil((Math.max(low + 1, ...powers) - low) / 2);
  const lines = series.map(({ tone, of }) => {
    // After a gap the line starts afresh, with a dot in case the next point is missing too.
    const steps = points.map((point, x) => {
      if (!of(point)) return "";
      const place = `${x + 0.5} ${HEIGHT * (1 - (Math.log10(of(point)) - low) / span)}`;
      return x && of(points[x - 1]) ? `L${place}` : `M${place}h0.001`;
    });
    return h(`path.${tone}`, { d: steps.join("") });
  });
  return frame(
    points,
    series,
    shown,
    [span, span / 2, 0].map((power) => 10 ** (low + power)),
    lines,
  );
}

function roundUp(most) {
  const size = 10 ** Math.floor(Math.log10(most));
  return size * [1, 2, 4, 6, 8, 10].find((times) => times * size >= most);
}

function frame(points, series, shown, ticks, marks) {
  const when = points.at(-1).at - points[0].at > 25 * 3600 ? format.dayAndHour : format.clock;
  const [legend, cursor] = [h("div.legend"), h("div.cursor", { hidden: true })];

  function read(point) {
    const keys = series.map(({ name, tone, of }) => h(`span.key.${tone}`, name, point && h("b", shown(of(point)))));
    fill(legend, keys, point && h("span.muted", when(point.at)));
    cursor.hidden = !point;
  }

  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const x = Math.min(
      points.length - 1,
      Math.max(0, Math.floor(((event.clientX - box.left) / box.width) * points.length)),
    );
    cursor.style.left = `${(100 * (x + 0.5)) / points.length}%`;
    read(points[x]);
  }

  read(null);
  const label = `${series.map(({ name }) => name).join(", ")} over time`;
  const drawing = {
    viewBox: `0 0 ${points.length} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  };
  return h(
    "div.chart",
    legend,
    h(
      "div.y-axis",
      ticks.map((value) => h("span", value ? shown(value) : "0")),
    ),
    h("div.plot", { onpointermove, onpointerleave: () => read(null) }, h("svg", drawing, marks), cursor),
    h(
      "div.x-axis",
      [0, 0.5, 1].map((share) => h("span", when(points[Math.round(share * (points.length - 1))].at))),
    ),
  );
}
