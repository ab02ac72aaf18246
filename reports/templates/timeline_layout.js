// Lays an excerpt of the timeline out in rows. Times are ns from the window's start; sizes are pixels.
const AXIS = 22, GUTTER = 84;
const isWork = (kind) => DATA.parts[kind]?.isWork;
const title = (block) => (DATA.hasGpu && !isWork(block.kind) ? "Idle: " : "") + (DATA.parts[block.kind]?.title ?? "");

// Adds `rows` from top to bottom, their `labels`, the `height`, and the work that is `linked` to its `launches`.
function layOut(excerpt) {
  const LANES = { device: [32], stream: [17], calls: [17, "driver, OS"], ops: [17, "ops"], code: [17, "code"] };
  const { names, kinds } = DATA.timeline;
  const rows = [], labels = [], launches = new Map();
  let height = AXIS + (excerpt.steps.length ? 20 : 0), thread;
  for (const lane of excerpt.lanes) {
    const [size, label] = LANES[lane.kind];
    if (label && lane.title !== thread) {
      labels.push({ text: `CPU: ${(thread = lane.title)}`, y: height + 22, bold: true });
      height += 32;
    }
    labels.push({ text: label ?? lane.title, y: height + size / 2, bold: lane.kind === "device" });
    for (const packed of lane.rows) {
      const row = { y: height, size, onHost: Boolean(label), lane };
      row.blocks = packed.map(([offset, ns, name, kind, launch, latency]) => {
        const start = excerpt.start + offset;
        return { start, end: start + ns, ...named(names[name]), kind: kinds[kind], launch, latency, row };
      });
      if (row.onHost) for (const block of row.blocks) if (block.launch !== undefined) launches.set(block.launch, block);
      rows.push(row);
      height += size + 1;
    }
    height += 4;
  }
  const onDevices = rows.filter((row) => row.lane.kind === "device").flatMap((row) => row.blocks);
  return { ...excerpt, rows, labels, height, launches, linked: onDevices.filter((block) => launches.has(block.launch)) };
}
