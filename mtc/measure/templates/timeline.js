"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("spans").textContent);
const canvas = byId("timeline");
const style = getComputedStyle(canvas);

const ROW = 22;
const AXIS = 24;
const TASK_COLOURS = ["#4f7fe0", "#b36ad8", "#d9667a", "#c79a2e", "#3aa6a6", "#86a83c", "#7d7be8", "#c2794a"];
const tasks = [...new Set(data.labels.map(([task]) => task))];
const taskColour = (task) => TASK_COLOURS[tasks.indexOf(task) % TASK_COLOURS.length];
const labelColours = data.labels.map(([task]) => taskColour(task));
const phaseColours = data.phases.map((phase) => style.getPropertyValue(`--${phase}`));
const nameWidth = 14 + 7 * Math.min(20, Math.max(4, ...data.lanes.map((lane) => lane.device.length)));
const left = nameWidth + 14 + 6 * Math.max(6, ...data.lanes.map((lane) => lane.title.length));

let view = [0, data.wall];
let drag = null; // The x where it began, and where it is.

const plotWidth = () => canvas.clientWidth - left;
const xOf = (time) => left + ((time - view[0]) / (view[1] - view[0])) * plotWidth();
const timeAt = (x) => view[0] + (Math.max(x - left, 0) / plotWidth()) * (view[1] - view[0]);

function duration(micros, digits = 3) {
  const [scale, unit] = micros >= 1e6 ? [1e6, "s"] : micros >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  return `${Number((micros / scale).toPrecision(digits))} ${unit}`;
}

function cleared(surface, height) {
  surface.style.height = `${height}px`;
  surface.width = surface.clientWidth * devicePixelRatio;
  surface.height = height * devicePixelRatio;
  const pen = surface.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  pen.fillStyle = style.color;
  return pen;
}

function ticks() {
  const rough = ((view[1] - view[0]) * 90) / Math.max(plotWidth(), 90);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(view[0] / step);
  return Array.from({ length: Math.floor(view[1] / step) - first + 1 }, (_, i) => (first + i) * step);
}

function drawLane(pen, lane, top) {
  pen.fillStyle = style.color;
  pen.globalAlpha = 1;
  if (lane.worker) pen.fillText(lane.device, 0, top + ROW / 2, nameWidth - 8);
  pen.globalAlpha = 0.65;
  pen.fillText(lane.title, nameWidth, top + ROW / 2);
  pen.globalAlpha = 0.12;
  if (lane.worker) pen.fillRect(0, top, canvas.clientWidth, 1);
  const inset = lane.worker ? 7 : 2;
  for (const [what, start, end, active] of lane.spans) {
    if (end < view[0] || start > view[1]) continue;
    const x = Math.max(xOf(start), left);
    const width = Math.min(xOf(end), canvas.clientWidth) - x;
    // A span that stands for many is paler where they had gaps between them.
    pen.globalAlpha = end > start ? Math.min(Math.max(active / (end - start), 0.25), 1) : 1;
    pen.fillStyle = (lane.worker ? phaseColours : labelColours)[what];
    pen.fillRect(x, top + inset, Math.max(width > 4 ? width - 1 : width, 1), ROW - 2 * inset);
  }
}

function draw() {
  const height = data.lanes.length * ROW;
  const pen = cleared(canvas, height);
  const axis = cleared(byId("axis"), AXIS);
  axis.globalAlpha = 0.65;
  axis.textAlign = "center";
  pen.globalAlpha = 0.08;
  for (const time of ticks()) {
    pen.fillRect(xOf(time), 0, 1, height);
    if (xOf(time) < canvas.clientWidth - 24) axis.fillText(time ? duration(time, 9) : "0", xOf(time), AXIS / 2);
  }
  data.lanes.forEach((lane, row) => drawLane(pen, lane, row * ROW));
  if (drag) {
    pen.globalAlpha = 0.15;
    pen.fillStyle = style.color;
    pen.fillRect(drag[0], 0, drag[1] - drag[0], height);
  }
  byId("reset").disabled = view[0] === 0 && view[1] === data.wall;
}

function describe(event) {
  const lane = data.lanes[Math.floor(event.offsetY / ROW)];
  const [from, to] = [timeAt(event.offsetX - 1), timeAt(event.offsetX + 1)];
  const span = event.offsetX >= left && lane?.spans.findLast(([, start, end]) => start <= to && end >= from);
  const tip = byId("tip");
  tip.hidden = !span;
  if (!span) return;
  const [what, start, end, , calls] = span;
  tip.textContent = [
    lane.worker ? `mostly ${data.phases[what]}` : data.labels[what][1],
    `${lane.device}, ${lane.title}`,
    `${calls.toLocaleString("en")} ${calls === 1 ? "execution" : "executions"} in ${duration(end - start)}`,
    `from ${duration(start, 5)}`,
  ].join("\n");
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${event.clientY + 14}px`;
}

function addToLegend(name, colour) {
  const entry = document.createElement("span");
  entry.appendChild(document.createElement("i")).style.background = colour;
  entry.append(name);
  byId("timeline-legend").append(entry);
}

canvas.onpointerdown = (event) => {
  drag = [event.offsetX, event.offsetX];
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  describe(event);
  if (!drag) return;
  drag[1] = Math.min(event.offsetX, canvas.clientWidth);
  draw();
};
canvas.onpointerup = canvas.onpointercancel = () => {
  if (!drag) return;
  const [from, to] = [timeAt(Math.min(...drag)), timeAt(Math.max(...drag))];
  if (Math.abs(drag[1] - drag[0]) > 4 && to - from > 1) view = [from, to];
  drag = null;
  draw();
};
canvas.onpointerleave = () => (byId("tip").hidden = true);
canvas.ondblclick = byId("reset").onclick = () => {
  view = [0, data.wall];
  draw();
};
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

tasks.slice(0, 24).forEach((task) => addToLegend(task, taskColour(task)));
const mainPhases = data.lanes.filter((lane) => lane.worker).flatMap((lane) => lane.spans.map(([what]) => what));
new Set(mainPhases).forEach((what) => addToLegend(`worker: ${data.phases[what]}`, phaseColours[what]));
if (data.resolution) byId("timeline-note").append(` Work within ${duration(data.resolution)} is drawn as one.`);
if (data.omitted) byId("timeline-note").append(` ${data.omitted} more lanes are left out.`);
draw();
