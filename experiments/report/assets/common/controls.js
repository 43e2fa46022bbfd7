// Input controls for figures.

import { createElement } from "#report/common/dom.js";
import { formatInteger } from "#report/common/format.js";

/**
 * @param {string} label
 * @param {string[]} options
 * @param {number} selectedIndex
 * @param {(index: number) => void} onChange
 */
export function createSelect(label, options, selectedIndex, onChange) {
  const optionElements = options.map((text) => createElement("option", {}, text));
  const select = createElement("select", { ariaLabel: label }, optionElements);
  select.selectedIndex = selectedIndex;
  select.onchange = () => onChange(select.selectedIndex);
  return createElement("label", {}, `${label} `, select);
}

/**
 * Returns a control that selects a round from 1 to `roundCount`.
 * @param {number} roundCount
 * @param {number} initialRound
 * @param {(round: number) => void} onChange
 */
export function createRoundSelector(roundCount, initialRound, onChange) {
  const limits = { min: "1", max: String(roundCount), value: String(initialRound) };
  const slider = createElement("input", { type: "range", ariaLabel: "Round slider", ...limits });
  const numberInput = createElement("input", { type: "number", ariaLabel: "Round", ...limits });
  let frameId = 0;
  /** @param {string | number} round */
  function selectRound(round) {
    slider.value = String(round); // clamps it to the limits
    numberInput.value = slider.value;
    cancelAnimationFrame(frameId); // while dragging, draw only the latest value of each frame
    frameId = requestAnimationFrame(() => onChange(slider.valueAsNumber));
  }
  slider.oninput = () => selectRound(slider.value);
  numberInput.onchange = () => selectRound(numberInput.value || slider.value);
  /** @type {(text: string, ariaLabel: string, step: number) => HTMLElement} */
  const createStepButton = (text, ariaLabel, step) =>
    createElement("button", { ariaLabel, onclick: () => selectRound(slider.valueAsNumber + step) }, text);
  return createElement(
    "div",
    { className: "toolbar controls sticky" },
    createElement("label", {}, "Round ", numberInput, ` of ${formatInteger(roundCount)}`),
    [createStepButton("‹", "Previous round", -1), slider, createStepButton("›", "Next round", 1)],
  );
}
