// Draws the charts, and keeps the page up to date by fetching it again and patching what changed.

customElements.define("plotly-chart", class extends HTMLElement {
  static observedAttributes = ["data-figure"];

  async attributeChangedCallback(name, before, now) {
    if (before === now) return;
    await import("./plotly.min.js");
    const { data, layout } = JSON.parse(this.dataset.figure);
    this.style.setProperty("--names", layout.showlegend === false ? 0 : data.filter((trace) => trace.name && trace.showlegend !== false).length);
    if (matchMedia("(any-pointer: coarse)").matches) layout.dragmode = false; // A drag means to scroll.
    if (this.isConnected) Plotly.react(this, data, layout, { displayModeBar: false, responsive: true });
  }

  disconnectedCallback() {
    window.Plotly?.purge(this);
  }
});

// Elements stay where they can, and with them their scrolling, focus and selection.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.attributes) return void (shown.data = fresh.data);
  if (fresh.dataset.figure) return void (shown.dataset.figure = fresh.dataset.figure);
  for (const name of shown.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  if (shown instanceof HTMLOptionElement) shown.selected = fresh.defaultSelected;
  const left = [...shown.childNodes];
  for (const child of [...fresh.childNodes]) {
    const index = (child.id ? left : left.slice(0, 1)).findIndex((node) => node.nodeName === child.nodeName && node.id === child.id);
    left.splice(0, index).forEach((node) => node.remove());
    index < 0 ? shown.insertBefore(child, left[0] ?? null) : patch(left.shift(), child);
  }
  left.forEach((node) => node.remove());
}

const main = document.querySelector("main");
let timer, latest;

async function refresh() {
  const began = (latest = performance.now());
  const answer = await fetch(location.href).catch(() => null);
  const text = await answer?.text().catch(() => "");
  if (began !== latest) return;
  // A page that says that its study is gone is an answer like any other.
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main#page");
  document.body.dataset.trouble = fresh ? "" : [429, 503].includes(answer?.status) ? "busy" : "silent";
  if (fresh) patch(main, fresh);
  refreshLater(5 * (performance.now() - began));
}

function refreshLater(more = 0) {
  clearTimeout(timer);
  if (+main.dataset.refresh) timer = setTimeout(() => (document.hidden ? refreshLater() : refresh()), +main.dataset.refresh + more);
}

// Sorting, paging and choosing a metric keep the reader's place.
function show(address) {
  history.pushState(null, "", address);
  refresh();
}

main.onchange = (event) => show(event.target.value);
main.onclick = (event) => {
  const link = event.target.closest("a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.href);
  link.closest(".pager")?.closest("section").scrollIntoView();
};
onpopstate = refresh;
refreshLater();
