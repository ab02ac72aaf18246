"use strict";
// One tooltip for the page. Text from a trace only ever goes to textContent or a canvas.
const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

// `at` has clientX and clientY, as a pointer event does. With no lines, the tooltip is hidden.
function showTooltip(at, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  const line = (textContent) => Object.assign(document.createElement("div"), { textContent });
  tooltip.replaceChildren(...lines.filter(Boolean).map(line));
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const below = at.clientY + 18 + height < innerHeight;
  tooltip.style.left = `${scrollX + clamp(at.clientX + 12, 0, document.documentElement.clientWidth - width - 8)}px`;
  tooltip.style.top = `${scrollY + (below ? at.clientY + 18 : at.clientY - height - 10)}px`;
}

// A touch fires pointerleave as soon as the finger lifts, so its tooltip stays until the next touch.
const hideUnlessTouched = (event) => event.pointerType !== "touch" && showTooltip();

// Gives an element a tooltip that works with the mouse, touch and the keyboard.
function explain(element, lines) {
  const showBeside = () => {
    const { left, bottom } = element.getBoundingClientRect();
    showTooltip({ clientX: left, clientY: bottom - 12 }, lines);
  };
  element.onpointermove = element.onpointerup = (event) => showTooltip(event, lines);
  element.onpointerleave = hideUnlessTouched;
  element.onfocus = showBeside;
  element.onblur = () => showTooltip();
}

addEventListener("pointerdown", () => showTooltip(), true);
addEventListener("keydown", (event) => event.key === "Escape" && showTooltip());

// A browser shows a title only on mouse hover, so each title becomes a tooltip. In a bar's title, semicolons separate
// the lines.
for (const element of document.querySelectorAll("main [title]")) {
  explain(element, element.matches(".bar") ? element.title.split("; ") : [element.title]);
  element.setAttribute("aria-description", element.title);
  element.removeAttribute("title");
  element.tabIndex = 0;
  element.classList.add("explained");
}
