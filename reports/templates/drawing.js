// What the timeline and the flame graph share.
const DATA = JSON.parse(byId("data").textContent);
// A name without its folders or its prefix, to fit a box. The tooltip has all of it.
const caption = (name) => name.replace(/^\S*[\\/](?=\S+\(\d+\): )|^nn\.Module: /, "");

// `precision` asks for enough digits to tell apart times that lie so far from each other.
function duration(ns, precision) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => Math.abs(ns) >= size) ?? ["ns", 1];
  const value = ns / size;
  const digits = precision ? Math.ceil(Math.log10(size / precision)) : 2 - Math.floor(Math.log10(Math.abs(value) || 1));
  return `${+value.toFixed(clamp(digits, 0, 9))} ${unit}`;
}
