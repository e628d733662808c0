"use strict";
const sweeps = JSON.parse(document.getElementById("sweeps").textContent);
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

function figures(sweep, step) {
  const tp = sweep.tp[step];
  const fp = sweep.fp[step];
  const rest = (all, part) => count(all - part < 1e-9 * all ? 0 : all - part);
  return {
    label: `“${sweep.label}”`,
    other: sweeps.length > 1 ? sweep.other : `“${sweep.other}”`,
    threshold: probability(sweep.thresholds[step]),
    tp: count(tp),
    fp: count(fp),
    fn: rest(sweep.positives, tp),
    tn: rest(sweep.negatives, fp),
    recall: percent(tp, sweep.positives),
    precision: percent(tp, tp + fp),
    alerts: count(tp + fp),
    rate: percent(tp + fp, sweep.positives + sweep.negatives),
    cost: count(Number((1000 * sweep.cost[step]).toFixed(9))),
  };
}

function show(slot, step) {
  const shown = figures(sweeps[chooser.selectedIndex], step);
  for (const element of document.querySelectorAll(`[data-${slot}]`)) {
    element.textContent = shown[element.dataset[slot]];
  }
  slider.setAttribute("aria-valuetext", shown.threshold);
}

function reset() {
  const sweep = sweeps[chooser.selectedIndex];
  slider.max = sweep.thresholds.length - 1;
  slider.value = sweep.start;
  show("start", sweep.start);
  show("show", sweep.start);
}

slider.addEventListener("input", () => show("show", slider.valueAsNumber));
chooser.addEventListener("change", reset);
document.getElementById("reset").addEventListener("click", reset);
reset();
