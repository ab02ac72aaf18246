// What the timeline and the flame graph share. Text from the trace only ever goes to textContent or a canvas.
const DATA = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
// A name without its folders or its prefix, to fit a box. The tooltip has all of it.
const caption = (name) => name.replace(/^\S*[\\/](?=\S+\(\d+\): )|^nn\.Module: /, "");

// `precision` asks for enough digits to tell apart times that lie so far from each other.
function duration(ns, precision) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => Math.abs(ns) >= size) ?? ["ns", 1];
  const value = ns / size;
  const digits = precision ? Math.ceil(Math.log10(size / precision)) : 2 - Math.floor(Math.log10(Math.abs(value) || 1));
  return `${+value.toFixed(clamp(digits, 0, 9))} ${unit}`;
}

function showTooltip(event, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  const line = (textContent) => Object.assign(document.createElement("div"), { textContent });
  tooltip.replaceChildren(...lines.filter(Boolean).map(line));
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const below = event.clientY + 18 + height < innerHeight;
  tooltip.style.left = `${clamp(event.clientX + 12, 0, document.documentElement.clientWidth - width - 8)}px`;
  tooltip.style.top = `${below ? event.clientY + 18 : event.clientY - height - 10}px`;
}
addEventListener("scroll", () => showTooltip(), true);
