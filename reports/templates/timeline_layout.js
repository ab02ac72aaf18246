// Lays an excerpt of the timeline out in rows. Times are ns from the trace's first event; sizes are pixels.
const AXIS = 22, GUTTER = 84, [WINDOW_START, WINDOW_NS] = DATA.window;
const isWork = (kind) => DATA.work.includes(kind);
const title = (block) => (DATA.hasGpu && !isWork(block.kind) ? "Idle: " : "") + (DATA.parts[block.kind]?.title ?? "");

// Adds `rows` from top to bottom, their `labels`, the `height`, and the work that is `linked` to its `launches`.
function layOut(excerpt) {
  const LANES = { device: [32], stream: [17], calls: [17, "driver, OS"], ops: [17, "ops"], code: [17, "code"] };
  const rows = [], labels = [], launches = new Map();
  let height = AXIS + (excerpt.steps.length ? 20 : 0), thread;
  for (const [lane, name, packedRows] of excerpt.lanes) {
    const [size, label] = LANES[lane];
    if (label && name !== thread) {
      labels.push({ text: `CPU: ${(thread = name)}`, y: height + 22, bold: true });
      height += 32;
    }
    labels.push({ text: label ?? name, y: height + size / 2, bold: lane === "device" });
    for (const packed of packedRows) {
      const row = { y: height, size, onHost: Boolean(label), lane };
      row.blocks = unpack(packed, excerpt.start, { row });
      if (row.onHost) for (const block of row.blocks) if (block.launch !== undefined) launches.set(block.launch, block);
      rows.push(row);
      height += size + 1;
    }
    height += 4;
  }
  const onDevices = rows.filter((row) => row.lane === "device").flatMap((row) => row.blocks);
  return { ...excerpt, rows, labels, height, launches, linked: onDevices.filter((block) => launches.has(block.launch)) };
}
