// What the timeline and the flame graph share.
const DATA = JSON.parse(byId("data").textContent);

// The blocks of a row that reports/html.py has packed. A tooltip shows a block's name, and a box its shorter caption.
function unpack(row, origin, shared) {
  return row.map(([offset, ns, label, launch, latency]) => {
    const [kind, name, caption = name] = DATA.labels[label];
    return { start: origin + offset, end: origin + offset + ns, ns, kind, name, caption, launch, latency, ...shared };
  });
}

// With `precision`, the text has enough digits to tell apart two times that are `precision` ns apart.
function duration(ns, precision) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => Math.abs(ns) >= size) ?? ["ns", 1];
  const value = ns / size;
  const digits = precision ? Math.ceil(Math.log10(size / precision)) : 2 - Math.floor(Math.log10(Math.abs(value) || 1));
  return `${+value.toFixed(clamp(digits, 0, 9))} ${unit}`;
}
