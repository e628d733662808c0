"use strict";
const classes = JSON.parse(document.getElementById("classes").textContent);
const slider = document.getElementById("slider");
const chooser = document.getElementById("class");

const count = (value) =>
  value.toLocaleString(
    "en-US",
    Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  );
const percent = (part, whole) =>
  whole > 0 ? `${((100 * part) / whole).toLocaleString("en-US", { maximumSignificantDigits: 3 })}%` : "–";
// Close to 1, the digits that matter come after the nines.
const probability = (value) =>
  value > 0.999 && value < 1
    ? value.toFixed(Math.min(2 - Math.floor(Math.log10(1 - value)), 16))
    : String(Number(value.toPrecision(3)));

function formatStep(counts, step) {
  const tp = counts.tp[step];
  const fp = counts.fp[step];
  const rest = (all, part) => count(all - part < 1e-9 * all ? 0 : all - part);
  return {
    label: `“${counts.label}”`,
    other: classes.length > 1 ? counts.other : `“${counts.other}”`,
    threshold: probability(counts.thresholds[step]),
    tp: count(tp),
    fp: count(fp),
    fn: rest(counts.positives, tp),
    tn: rest(counts.negatives, fp),
    recall: percent(tp, counts.positives),
    precision: percent(tp, tp + fp),
    alerts: count(tp + fp),
    rate: percent(tp + fp, counts.positives + counts.negatives),
    cost: count(Number((1000 * counts.cost[step]).toFixed(9))),
  };
}

function show(slot, step) {
  const shown = formatStep(classes[chooser.selectedIndex], step);
  for (const element of document.querySelectorAll(`[data-${slot}]`)) {
    element.textContent = shown[element.dataset[slot]];
  }
  slider.setAttribute("aria-valuetext", shown.threshold);
}

function reset() {
  const counts = classes[chooser.selectedIndex];
  slider.max = counts.thresholds.length - 1;
  slider.value = counts.start;
  show("start", counts.start);
  show("show", counts.start);
}

slider.addEventListener("input", () => show("show", slider.valueAsNumber));
chooser.addEventListener("change", reset);
document.getElementById("reset").addEventListener("click", reset);
reset();
