// Draws the charts, and keeps the page's parts up to date by fetching it again.
"use strict";

const REFRESH_MS = 3000;
const sources = new Map();

function draw(element, text) {
  const { data, layout } = JSON.parse(text);
  const axis = { gridcolor: "#8882", zeroline: false, automargin: true };
  const look = {
    font: { color: getComputedStyle(element).color, family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", ...layout.legend },
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
    uirevision: "kept",
  };
  Plotly.react(element, data, { ...layout, ...look }, { displayModeBar: false, responsive: true });
}

function partsOf(page) {
  return [...page.querySelectorAll("[data-part]")];
}

function adopt(part) {
  sources.set(part.dataset.part, part.outerHTML);
  if (part.dataset.figure) draw(part, part.dataset.figure);
}

function update(fresh) {
  const [shown, parts] = [partsOf(document), partsOf(fresh)];
  const names = (list) => list.map((part) => part.dataset.part).join("\n");
  if (names(shown) !== names(parts)) {
    shown.filter((part) => part.dataset.figure).forEach((part) => Plotly.purge(part));
    document.querySelector("main").replaceWith(fresh.querySelector("main"));
    partsOf(document).forEach(adopt);
    return;
  }
  parts.forEach((part, index) => {
    if (sources.get(part.dataset.part) === part.outerHTML) return;
    sources.set(part.dataset.part, part.outerHTML);
    if (part.dataset.figure) draw(shown[index], part.dataset.figure);
    else shown[index].replaceWith(part);
  });
}

async function follow() {
  const began = performance.now();
  if (!document.hidden) {
    const answer = await fetch(location.href).catch(() => null);
    document.body.classList.toggle("stale", !answer?.ok);
    if (answer?.ok) update(new DOMParser().parseFromString(await answer.text(), "text/html"));
  }
  setTimeout(follow, REFRESH_MS + 5 * (performance.now() - began));
}

partsOf(document).forEach(adopt);
if (sources.size) setTimeout(follow, REFRESH_MS);
