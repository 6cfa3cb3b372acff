// Number formatting and DOM helpers. Text enters the document only as text
// nodes, since players choose some of it.

export const byId = id => document.getElementById(id);

export function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), {className});
  element.append(...children);
  return element;
}

// setChildren replaces the children of parent only if they differ, so that a text selection survives updates.
export function setChildren(parent, ...children) {
  const next = parent.cloneNode();
  next.append(...children);
  if (!parent.isEqualNode(next)) parent.replaceChildren(...next.childNodes);
}

export const formatCount = n => Math.round(n).toLocaleString("en");
export const formatPercent = share => Number.isNaN(share) ? "–" : `${Math.round(100 * share)}%`;
export const formatLabel = label => label.replaceAll("_", " ");
export const formatSeconds = s => s < 1 ? `${Math.round(1000 * s)} ms` : `${s} s`;

export function formatBytes(n) {
  const power = Math.min(Math.floor(Math.log10(Math.max(n, 1)) / 3), 5);
  return `${Number((n / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function formatDuration(milliseconds) {
  const s = Math.max(milliseconds, 0) / 1000;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => s >= 2 * size) ?? [1, "s"];
  return `${Math.floor(s / size)} ${unit}`;
}

export const createBadge = (text, tone) => createElement("span", `pill ${tone}`, text);

// drawTile shows figure and note in the element id, and plots points, which are [time, value], from zero to their maximum.
export function drawTile(id, figure, note, points) {
  const findPart = selector => byId(id).querySelector(selector);
  setChildren(findPart("strong"), figure);
  setChildren(findPart("small"), note);
  points = points.filter(([, value]) => Number.isFinite(value));
  const first = points[0]?.[0], width = points.at(-1)?.[0] - first;
  const top = Math.max(...points.map(([, value]) => value)) || 1;
  const line = width > 0 ? points.map(([time, value]) => `${100 * (time - first) / width},${29 - 27 * value / top}`).join(" ") : "";
  findPart("polyline").setAttribute("points", line);
  findPart("polygon").setAttribute("points", line && `0,30 ${line} 100,30`);
}

export function drawBars(id, rows, emptyText) {
  const cells = rows.flatMap(({label, share, figure, tone = ""}) => {
    const fill = createElement("div", tone);
    fill.style.width = `${100 * Math.min(share, 1)}%`;
    return [createElement("span", "", label), createElement("div", "track", fill), createElement("span", "figure", figure)];
  });
  setChildren(byId(id), ...(rows.length ? cells : [createElement("span", "empty", emptyText)]));
}

export function drawTable(id, rows, emptyText) {
  const cells = rows.map(row => row.map(cell => createElement("td", "", cell)));
  if (!rows.length) cells.push([createElement("td", "empty", emptyText)]);
  setChildren(byId(id), ...cells.map(row => createElement("tr", "", ...row)));
}
