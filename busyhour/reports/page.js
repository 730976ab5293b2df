// Draws the charts, and keeps each as wide as its place on the screen or on paper.
const plots = [...document.querySelectorAll(".plot")];
const touch = matchMedia("(any-pointer: coarse)").matches;

for (const plot of plots) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  // Where fingers are used, a drag must scroll the page.
  Object.assign(layout, { width: plot.clientWidth, dragmode: touch ? false : "zoom" });
  Plotly.newPlot(plot, data, layout, { displayModeBar: false });
}

// While it prints, a browser may say for a moment that the medium is the screen again.
const paper = matchMedia("print");
let printing = false;

function fit({ type }) {
  if (type === "beforeprint" || type === "afterprint") printing = type === "beforeprint";
  document.documentElement.classList.toggle("paper", printing || paper.matches);
  const widths = plots.map((plot) => plot.clientWidth);
  plots.forEach((plot, n) => {
    if (widths[n] && widths[n] !== plot.layout.width) Plotly.relayout(plot, { width: widths[n] });
  });
}

paper.addEventListener("change", fit);
for (const type of ["load", "resize", "beforeprint", "afterprint"]) addEventListener(type, fit);
