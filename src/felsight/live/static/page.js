"use strict";

const COLOURS = ["#5cc8ff", "#ffc247", "#7be0a0", "#ff8ad8", "#c2a8ff", "#e6e6e6"];
const HEAT = [[0, 0, 4], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];
const TEXT = "#c9d2dc", GRID = "#323d4b", FAULT = "#ff6b57", SILENT_SECONDS = 3;
const element = (id) => document.getElementById(id);
const short = (value) => String(Number(value.toPrecision(3)));
let paused = false;

function ticks([from, to], wanted, whole) {
  const low = Math.min(from, to), high = Math.max(from, to), rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((n) => n * power >= rough) * power, whole ? 1 : 0);
  const found = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) found.push(Number((n * step).toPrecision(10)));
  return found;
}

// Draws the axes, and returns the functions that place a value on the canvas.
function axes(pen, panel, xRange, yRange, xTicks) {
  const { width, height, unit } = pen;
  const box = { left: 4.6 * unit, right: width - unit, top: 0.6 * unit, bottom: height - 3 * unit };
  const x = (v) => box.left + ((v - xRange[0]) / (xRange[1] - xRange[0])) * (box.right - box.left);
  const y = (v) => box.bottom - ((v - yRange[0]) / (yRange[1] - yRange[0])) * (box.bottom - box.top);
  pen.fillStyle = TEXT;
  pen.textAlign = "center";
  for (const v of xTicks ?? ticks(xRange, 6)) pen.fillText(v, x(v), box.bottom + unit);
  pen.fillText(panel.x, (box.left + box.right) / 2, height - 0.7 * unit);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(panel.y, -(box.top + box.bottom) / 2, 0.7 * unit);
  pen.restore();
  pen.textAlign = "right";
  for (const v of ticks(yRange, 5, panel.log)) {
    pen.fillStyle = TEXT;
    pen.fillText(panel.log ? (v < 4 ? 10 ** v : `1e${v}`) : v, box.left - 0.4 * unit, y(v));
    pen.fillStyle = GRID;
    pen.fillRect(box.left, y(v), box.right - box.left, 1);
  }
  return { box, x, y };
}

function drawImage(pen, panel) {
  const { box } = axes(pen, panel, panel.xRange, panel.yRange);
  const [rows, columns] = panel.shape, image = new ImageData(columns, rows), levels = atob(panel.pixels);
  for (let i = 0; i < levels.length; i++) {
    const at = (levels.charCodeAt(i) / 256) * (HEAT.length - 1), low = Math.floor(at);
    image.data.set([...HEAT[low].map((v, c) => v + (HEAT[low + 1][c] - v) * (at - low)), 255], 4 * i);
  }
  const small = new OffscreenCanvas(columns, rows);
  small.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(small, box.left, box.top, box.right - box.left, box.bottom - box.top);
}

function padded(values, share) {
  const low = Math.min(...values), high = Math.max(...values), margin = share * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin];
}

function drawPlot(pen, panel) {
  const scaled = (v) => (panel.log ? Math.log10(v) : v);
  const curves = panel.series.map((series) =>
    series.x.map((x, i) => ({ x, y: scaled(series.y[i] ?? NaN), error: series.error?.[i] ?? 0 })).filter((p) => Number.isFinite(p.y)));
  const points = curves.flat();
  if (!points.length) {
    pen.fillStyle = TEXT;
    pen.textAlign = "center";
    pen.fillText(panel.note ?? "Nothing yet", pen.width / 2, pen.height / 2, pen.width);
    return;
  }
  const heights = points.flatMap((p) => [p.y - p.error, p.y + p.error]).concat(panel.fromZero ? [0] : []);
  const places = points.map((p) => p.x), named = panel.large && places.length < 8 ? places : undefined;
  const { box, x, y } = axes(pen, panel, padded(places, panel.large ? 0.15 : 0.03), padded(heights, 0.06), named);
  const radius = pen.unit * (panel.large ? 0.35 : 0.15);
  curves.forEach((curve, n) => {
    pen.fillStyle = COLOURS[n % COLOURS.length];
    for (const p of curve) {
      pen.fillRect(x(p.x) - radius / 4, y(p.y + p.error), radius / 2, y(p.y - p.error) - y(p.y + p.error));
      pen.beginPath();
      pen.arc(x(p.x), y(p.y), radius, 0, 7);
      pen.fill();
    }
    if (curves.length > 1) pen.fillText(panel.series[n].label, box.right, box.top + (n + 0.7) * 1.2 * pen.unit);
  });
}

function drawRing(pen, panel) {
  const radius = Math.min(pen.width, pen.height) / 2 - 1.8 * pen.unit, wide = Math.PI / panel.tubes.length / 1.25;
  pen.translate(pen.width - radius - 2.2 * pen.unit, pen.height / 2);
  pen.textAlign = "center";
  panel.tubes.forEach((tube, n) => {
    const angle = (-tube.angle * Math.PI) / 180;
    for (const [share, colour] of [[1, GRID], tube.fault ? [1, FAULT] : [tube.share, COLOURS[0]]]) {
      pen.fillStyle = colour;
      pen.beginPath();
      pen.arc(0, 0, radius * (0.25 + 0.75 * share), angle - wide, angle + wide);
      pen.arc(0, 0, radius * 0.25, angle + wide, angle - wide, true);
      pen.fill();
    }
    pen.fillStyle = tube.fault ? FAULT : TEXT;
    pen.fillText(n + 1, (radius + pen.unit) * Math.cos(angle), (radius + pen.unit) * Math.sin(angle));
  });
  pen.translate(radius + 2.2 * pen.unit - pen.width, -pen.height / 2);
  pen.textAlign = "left";
  const faults = panel.tubes.flatMap((tube, n) => (tube.fault ? [`${n + 1}: ${tube.fault}`] : []));
  pen.fillStyle = faults.length ? FAULT : COLOURS[2];
  (faults.length ? faults : ["All healthy"]).forEach((line, n) => pen.fillText(line, 0, (1 + 1.4 * n) * pen.unit));
}

function drawPanels(panels) {
  const main = element("panels");
  while (main.children.length < panels.length) {
    main.appendChild(document.createElement("section")).append(document.createElement("h2"), document.createElement("canvas"));
  }
  panels.forEach((panel, n) => {
    const [heading, canvas] = main.children[n].children;
    heading.textContent = panel.title + (panel.top ? ` (brightest ${short(panel.top)})` : "");
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const unit = parseFloat(getComputedStyle(canvas).fontSize);
    const pen = Object.assign(canvas.getContext("2d"), { width, height, unit, font: `${unit}px system-ui, sans-serif`, textBaseline: "middle" });
    pen.scale(devicePixelRatio, devicePixelRatio);
    ({ image: drawImage, plot: drawPlot, ring: drawRing })[panel.type](pen, panel);
  });
}

function warn(...messages) {
  element("alert").textContent = messages.filter(Boolean).join(" ");
  element("alert").hidden = !element("alert").textContent;
}

function show(state) {
  const silent = state.silent_s >= SILENT_SECONDS && `No data for ${Math.floor(state.silent_s)} s.`;
  warn(paused && "Paused; the analysis goes on.", silent, state.problem, !silent && !state.panels.length && "Collecting the first shots.");
  if (paused) return;
  element("title").textContent = state.title;
  element("rate").textContent = `${short(state.rate_hz)} Hz`;
  element("delay").textContent = state.delay_s === null ? "–" : `${state.delay_s.toFixed(2)} s`;
  element("shots").textContent = state.shots.toLocaleString("en");
  for (const [id, count] of [["dropped", state.dropped], ["bad", state.bad_messages]]) {
    element(id).textContent = count.toLocaleString("en");
    element(id).classList.toggle("bad", count > 0);
  }
  drawPanels(state.panels);
}

async function poll() {
  const answer = fetch("state", { signal: AbortSignal.timeout(5000) }).then((response) => response.json());
  await answer.then(show, () => warn("The analysis does not answer. What is shown is old.")).finally(() => setTimeout(poll, 500));
}

element("pause").onclick = () => {
  paused = !paused;
  element("pause").textContent = paused ? "Resume" : "Pause";
};
element("reset").onclick = () => fetch("reset", { method: "POST" });
poll();
