// Draws the charts, and keeps the page up to date by fetching it again and patching what changed.
"use strict";

const plotlySource = new URL("plotly.min.js", document.currentScript.src);
let plotlyLoaded, timer, latest;

async function draw(chart) {
  await (plotlyLoaded ??= new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src: plotlySource, onload }));
  }));
  const { data, layout } = JSON.parse(chart.dataset.figure);
  // On a phone the legend has a row for each name, and would otherwise scroll by itself.
  const rows = chart.clientWidth < 420 ? data.filter((trace) => trace.name && trace.showlegend !== false).length : 0;
  chart.style.height = rows > 2 ? `${240 + 24 * rows}px` : "";
  const axis = { gridcolor: "#8882", zeroline: false, automargin: true };
  const look = {
    font: { color: getComputedStyle(chart).color, family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", ...layout.legend },
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
    // A finger that drags means to scroll the page.
    dragmode: matchMedia("(any-pointer: coarse)").matches ? false : "zoom",
    uirevision: layout.xaxis.title.text + layout.yaxis.title.text,
  };
  if (chart.isConnected) Plotly.react(chart, data, { ...layout, ...look }, { displayModeBar: false, responsive: true });
}

// Elements stay where they can, and with them their scrolling, focus and selection.
function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
  } else if (fresh.dataset.figure) {
    if (shown.dataset.figure === fresh.dataset.figure) return;
    shown.dataset.figure = fresh.dataset.figure;
    draw(shown);
  } else {
    for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === shown.getAttribute(name)) continue;
      value === null ? shown.removeAttribute(name) : shown.setAttribute(name, value);
      if (name === "selected") shown.selected = value !== null;
    }
    patchChildren(shown, fresh);
  }
}

function patchChildren(shown, fresh) {
  const left = [...shown.childNodes];
  const alike = (a, b) => a?.nodeName === b.nodeName && a.id === b.id;
  for (const child of [...fresh.childNodes]) {
    const index = child.id ? left.findIndex((node) => alike(node, child)) : alike(left[0], child) ? 0 : -1;
    if (index < 0) {
      shown.insertBefore(child, left[0] ?? null);
      chartsIn(child).forEach(draw);
    } else {
      left.splice(0, index).forEach(discard);
      patch(left.shift(), child);
    }
  }
  left.forEach(discard);
}

function chartsIn(node) {
  return node.dataset?.figure ? [node] : [...(node.querySelectorAll?.("[data-figure]") ?? [])];
}

function discard(node) {
  chartsIn(node).forEach((chart) => window.Plotly?.purge(chart));
  node.remove();
}

async function refresh() {
  const began = (latest = performance.now());
  const [status, text] = await fetch(location.href)
    .then(async (answer) => [answer.status, await answer.text()])
    .catch(() => [0, ""]);
  if (began !== latest) return;
  // A page that says that its study is gone is an answer like any other.
  const main = new DOMParser().parseFromString(text, "text/html").querySelector("main#page");
  document.body.dataset.trouble = main ? "" : [429, 503].includes(status) ? "busy" : "silent";
  if (main) patch(document.querySelector("main"), main);
  refreshLater(5 * (performance.now() - began));
}

function refreshLater(more = 0) {
  const pause = Number(document.querySelector("main").dataset.refresh);
  clearTimeout(timer);
  if (pause) timer = setTimeout(() => (document.hidden ? refreshLater() : refresh()), pause + more);
}

function show(address) {
  history.pushState(null, "", address);
  refresh();
}

// Sorting, paging and choosing a metric keep the reader's place.
document.addEventListener("click", (event) => {
  const link = event.target.closest("main a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.href);
  if (link.closest(".pager")) link.closest("section").scrollIntoView({ block: "start" });
});
document.addEventListener("change", ({ target }) => target.closest("main") && show(target.value));
addEventListener("popstate", refresh);
matchMedia("(prefers-color-scheme: dark)").onchange = () => chartsIn(document).forEach(draw);
chartsIn(document).forEach(draw);
refreshLater();
